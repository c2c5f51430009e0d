"""The dialog for one chat's system prompt and sampling."""

from dataclasses import replace
from typing import Any, cast

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QGridLayout, QLineEdit, QWidget

from engine.errors import DunnockError
from engine.generation.sampling import Sampling
from ui.chat.open_chat import OpenChat
from ui.chat.presets import PromptEditor
from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button
from ui.widgets.callout import Callout
from ui.widgets.text import Label
from ui.wording import SETTING_NAMES

_HELP = {
    "temperature": "0 always takes the likeliest word. Higher is more varied.",
    "top_p": "Draws from the likeliest words that together have this share, from 0 to 1.",
    "top_k": "Draws from this many of the likeliest words. 0 is no limit.",
    "min_p": "Leaves out words less likely than this share of the best, from 0 to 1.",
    "repetition_penalty": "Above 1, words that have appeared become less likely.",
    "presence_penalty": "Above 0, words that have appeared become less likely.",
    "frequency_penalty": "Above 0, words become less likely each time that they appear.",
    "seed": "The same whole number gives the same reply again.",
    "max_tokens": "The most tokens that a reply may have.",
}
_WHOLE_NUMBERS = ("top_k", "seed", "max_tokens")
_COLUMNS = 3


class OptionsDialog(QDialog):
    def __init__(self, parent: QWidget, chat: OpenChat) -> None:
        super().__init__(parent)
        self.setWindowTitle("Chat options")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._chat = chat
        preferences, options = chat.services.preferences, chat.options
        self._default_prompt = preferences.current.system_prompt
        prompt = self._default_prompt if options.system_prompt is None else options.system_prompt
        self._prompt = PromptEditor(preferences, prompt, "Instructions for this chat only.")
        self._fields: dict[str, QLineEdit] = {}
        grid = QGridLayout()
        grid.setSpacing(12)
        values = {**options.sampling, "max_tokens": options.max_tokens}
        for index, name in enumerate(SETTING_NAMES):
            field = self._fields[name] = sampling_field(name, values.get(name))
            label = Label(SETTING_NAMES[name], "small")
            grid.addLayout(column(label, field, gap=4), *divmod(index, _COLUMNS))
        self._problem = Callout("warning", "")
        self._problem.hide()
        reset, cancel, save = Button("Reset"), Button("Cancel"), Button("Save", "primary")
        reset.clicked.connect(self._reset)
        cancel.clicked.connect(self.reject)
        save.clicked.connect(self._save)
        advice = Label("An empty field keeps the model's own setting.", "muted")
        sampling = column(Label("Sampling", "strong"), advice, gap=2)
        items = Label("Chat options", "heading"), self._prompt, sampling, grid, self._problem
        buttons = row(reset, STRETCH, cancel, save)
        self.setLayout(column(*items, STRETCH, buttons, gap=16, margins=(24,) * 4))
        self.setMinimumWidth(580)
        save.setDefault(True)
        self._prompt.field.setFocus()

    def _reset(self) -> None:
        self._prompt.field.setPlainText(self._default_prompt)
        for field in self._fields.values():
            field.clear()

    def _save(self) -> None:
        values = {}
        for name, field in self._fields.items():
            try:
                if text := field.text().strip():
                    values[name] = sampling_number(name, text)
            except DunnockError as error:
                self._problem.say(str(error).replace(name, SETTING_NAMES[name], 1))
                field.setFocus()
                return
        limit = int(values.pop("max_tokens", 0)) or None
        prompt = self._prompt.text() if self._prompt.text() != self._default_prompt else None
        options = self._chat.options
        self._chat.change_options(
            replace(options, system_prompt=prompt, sampling=values, max_tokens=limit)
        )
        self.accept()


def sampling_field(name: str, value: float | None) -> QLineEdit:
    field = QLineEdit("" if value is None else str(value), maxLength=18)
    field.setPlaceholderText({"seed": "Random", "max_tokens": "None"}.get(name, "Default"))
    field.setAccessibleName(SETTING_NAMES[name])
    field.setToolTip(_HELP[name])
    return field


def sampling_number(name: str, text: str) -> float:
    value: Any
    try:
        value = int(text) if name in _WHOLE_NUMBERS else float(text.replace(",", "."))
    except ValueError as error:
        noun = "a whole number" if name in _WHOLE_NUMBERS else "a number"
        raise DunnockError(f"{name} must be {noun}, not “{text}”.") from error
    if name != "max_tokens":
        Sampling(**{name: value})
    elif value < 1:
        raise DunnockError(f"{name} must be at least 1, not {value}.")
    return cast(float, value)
