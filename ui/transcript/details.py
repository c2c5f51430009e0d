"""How a reply was made, in words."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFormLayout, QFrame

from app.chats.records import Ending, Outcome, StoredMessage
from ui import wording
from ui.widgets.text import Label

_REASONS: dict[Ending, str] = {
    "stop": "end of turn",
    "tool_calls": "called a tool",
    "length": "length limit",
    "context": "context full",
    "loop": "repeated itself",
    "cancelled": "stopped by you",
    "unfinished": "interrupted",
    "failed": "failed",
    "edited": "edited by you",
}


class DetailsCard(QFrame):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.setProperty("look", "info")
        form = QFormLayout(self, horizontalSpacing=16, verticalSpacing=6)
        form.setContentsMargins(16, 12, 16, 12)
        for name, value in _details(outcome).items():
            shown = Label(value, wrap=True)
            shown.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            label = Label(name, "muted")
            label.setAlignment(Qt.AlignmentFlag.AlignTop)
            form.addRow(label, shown)


def measurements(outcome: Outcome) -> list[str]:
    facts = []
    if (usage := outcome.usage) and usage.completion_tokens:
        facts.append(f"{usage.prompt_seconds:.2f} s to first token")
    if usage and usage.tokens_per_second:
        facts.append(wording.speed(usage.tokens_per_second))
    return [*facts, _reason(outcome)]


def summary(outcome: Outcome) -> str:
    """The model comes last, where a narrow window cuts the line, since the header names it too."""
    model = [wording.short_name(outcome.model.name)] if outcome.model else []
    return " · ".join([*measurements(outcome), *model])


def spoken(reply: StoredMessage) -> str:
    outcome = reply.outcome or Outcome("stop")
    ending = "" if outcome.ending == "stop" else f" ({outcome.error or _reason(outcome)})"
    return f"Reply{ending}: {reply.message.text}"


def _details(outcome: Outcome) -> dict[str, str]:
    lines = {}
    if model := outcome.model:
        lines["Model"] = f"{model.name} · {wording.model_details(model)}"
    if outcome.settings:
        lines["Settings"] = " · ".join(_setting(*item) for item in outcome.settings.items())
    if usage := outcome.usage:
        lines["Prompt"] = f"{usage.prompt_tokens:,} tokens, {usage.cached_tokens:,} of them cached"
    if usage and usage.completion_tokens:
        lines["First token"] = f"after {usage.prompt_seconds:.2f} s"
        lines["Reply"] = f"{usage.completion_tokens:,} tokens"
    if usage and usage.tokens_per_second:
        lines["Reply"] += f" at {wording.speed(usage.tokens_per_second)}"
    return lines | {"Ending": _reason(outcome)}


def _reason(outcome: Outcome) -> str:
    return f"antiprompt {outcome.marker!r}" if outcome.marker else _REASONS[outcome.ending]


def _setting(name: str, value: float) -> str:
    shown = ("on" if value else "off") if isinstance(value, bool) else str(value)
    return f"{wording.SETTING_NAMES.get(name, name).lower()} {shown}"
