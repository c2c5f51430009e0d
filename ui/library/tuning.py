"""The form for one model's own settings."""

from dataclasses import fields
from typing import Any

from PySide6.QtCore import QRegularExpression, Qt
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import QGridLayout, QLineEdit, QPlainTextEdit, QWidget

from engine.errors import DunnockError
from engine.generation.sampling import Sampling
from ui.chat.options import sampling_field, sampling_number
from ui.library.rows import labelled_row
from ui.theme import MONOSPACE
from ui.widgets.boxes import STRETCH, card, column
from ui.widgets.segments import Segments
from ui.widgets.text import Label
from ui.wording import SETTING_NAMES

_PRECISIONS = {"Default": None, "Auto": "auto", "int4": "int4", "int8": "int8", "Float": "float"}
_SWITCH = {"Default": None, "On": True, "Off": False}
_COLUMNS = 4


class TuningForm(QWidget):
    """What is left at its default is not stored, and so follows the general settings."""

    def __init__(self, own: dict[str, Any], *, has_sparse_attention: bool) -> None:
        super().__init__()
        self._choices = {name: own.get(name) for name in ("precision", "msa")}
        self._context = QLineEdit(str(own.get("context_length") or ""), placeholderText="Default")
        self._context.setAccessibleName("Context length")
        self._context.setAlignment(Qt.AlignmentFlag.AlignRight)
        self._context.setFixedWidth(104)
        self._context.setValidator(
            QRegularExpressionValidator(QRegularExpression("[0-9]{0,7}"), self)
        )
        rows = [
            labelled_row(
                "Precision", "Fewer bits are faster.", self._choice("precision", _PRECISIONS)
            ),
            labelled_row("Context length", "Tokens of a chat that it sees.", self._context),
        ]
        if has_sparse_attention:
            explanation = "Off attends to every token, which is slower."
            rows.append(labelled_row("Sparse attention", explanation, self._choice("msa", _SWITCH)))
        grid = QGridLayout()
        grid.setSpacing(12)
        self._sampling: dict[str, QLineEdit] = {}
        for index, name in enumerate(each.name for each in fields(Sampling)):
            field = self._sampling[name] = sampling_field(name, own.get("sampling", {}).get(name))
            label = Label(SETTING_NAMES[name], "small")
            grid.addLayout(column(label, field, gap=4), *divmod(index, _COLUMNS))
        stops = "\n".join(map(_escaped, own.get("stop_strings", ())))
        self._stops = code_field("Stop strings", stops, "One on each line. \\n is a line break.")
        self._stops.setFixedHeight(64)
        stop_strings = column(Label("Stop strings", "small"), self._stops, gap=4)
        self.setLayout(column(card(*rows), grid, stop_strings, STRETCH, gap=12))

    def values(self) -> dict[str, Any]:
        sampling = {}
        for name, field in self._sampling.items():
            try:
                if text := field.text().strip():
                    sampling[name] = sampling_number(name, text)
            except DunnockError as error:
                raise DunnockError(str(error).replace(name, SETTING_NAMES[name], 1)) from error
        stops = [_unescaped(line) for line in self._stops.toPlainText().split("\n") if line]
        typed = {"context_length": int(self._context.text() or 0), "sampling": sampling}
        given = {name: value for name, value in (typed | {"stop_strings": stops}).items() if value}
        return given | {name: value for name, value in self._choices.items() if value is not None}

    def _choice(self, name: str, options: dict[str, Any]) -> Segments:
        segments = Segments(options)
        segments.show_value(self._choices[name])
        segments.chosen.connect(lambda value: self._choices.update({name: value}))
        return segments


def code_field(purpose: str, text: str, placeholder: str) -> QPlainTextEdit:
    field = QPlainTextEdit(text, placeholderText=placeholder, tabChangesFocus=True)
    field.setAccessibleName(purpose)
    field.setProperty("look", "field")
    font = field.font()
    font.setFamilies(MONOSPACE)
    font.setPixelSize(13)
    field.setFont(font)
    return field


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def _unescaped(line: str) -> str:
    return "\\".join(part.replace("\\n", "\n") for part in line.split("\\\\"))
