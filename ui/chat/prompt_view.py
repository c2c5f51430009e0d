"""Shows exactly what the model was given for a reply."""

from collections.abc import Sequence
from itertools import dropwhile

from PySide6.QtGui import QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QFrame, QHBoxLayout, QWidget

from app.chats.records import StoredMessage, last_prompt
from app.conversation import answerable, on_the_wire
from engine.errors import DunnockError
from engine.protocol import WireMessage
from ui.theme import colour
from ui.widgets.boxes import STRETCH, row
from ui.widgets.reader import Reader
from ui.widgets.text import Label
from ui.wording import counted

_SHOWN_OF_EACH_DROPPED = 200


def prompt_view(parent: QWidget, history: Sequence[StoredMessage]) -> Reader:
    """`history` ends with the reply."""
    outcome = history[-1].outcome
    if not (outcome and (prompt := outcome.prompt)):
        raise DunnockError(
            "This reply has no prompt: it was edited or imported, or the model has not read it."
        )
    cached, new = "Cached", "Newly read"
    if usage := outcome.usage:
        cached += f": {counted(usage.cached_tokens, 'token')}"
        new += f": {counted(usage.prompt_tokens - usage.cached_tokens, 'token')}"
    keys = [_key("selection", cached), _key("page", new)]
    if prompt.dropped_messages:
        dropped = f"Dropped: {counted(prompt.dropped_messages, 'message')}"
        keys.append(_key("danger_quiet", dropped))
    text = last_prompt(history)
    reader = Reader(parent, "Prompt", text, row(*keys, STRETCH, gap=20))
    reader.view.clear()
    cursor = QTextCursor(reader.view.document())
    cursor.beginEditBlock()
    _write_dropped(cursor, on_the_wire(answerable(history[:-1])), prompt.dropped_messages)
    cursor.insertText(text[: prompt.cached_characters], _on("selection"))
    cursor.insertText(text[prompt.cached_characters :], QTextCharFormat())
    cursor.endEditBlock()
    reader.view.moveCursor(QTextCursor.MoveOperation.Start)
    return reader


def _write_dropped(cursor: QTextCursor, messages: Sequence[WireMessage], count: int) -> None:
    if not count:
        return
    struck = _on("danger_quiet")
    struck.setFontStrikeOut(True)
    cursor.insertText(
        "Dropped to fit the context, and not given to the model:\n", _on("danger_quiet")
    )
    turns = dropwhile(lambda m: m["role"] == "system", messages)
    for message in list(turns)[:count]:
        words = " ".join(message["content"][: _SHOWN_OF_EACH_DROPPED + 1].split())
        rest = "…" if len(message["content"]) > _SHOWN_OF_EACH_DROPPED else ""
        cursor.insertText(f"{message['role']}: {words}{rest}\n", struck)
    cursor.insertText("\n", QTextCharFormat())


def _on(tint: str) -> QTextCharFormat:
    style = QTextCharFormat()
    style.setBackground(colour(tint))
    return style


def _key(tint: str, meaning: str) -> QHBoxLayout:
    swatch = QFrame()
    swatch.setFixedSize(14, 14)
    fill, edge = colour(tint).name(), colour("outline").name()
    swatch.setStyleSheet(f"background: {fill}; border: 1px solid {edge}; border-radius: 4px")
    return row(swatch, Label(meaning, "small"), gap=6)
