"""The rows that the Settings page is made of, and controls that are tied to a setting."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import QRegularExpression, Qt
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import QFrame, QLineEdit, QWidget

from ui.preferences import Preferences
from ui.widgets.boxes import column, frame, row
from ui.widgets.segments import Segments
from ui.widgets.text import Label

MARGINS = (16, 12, 16, 12)
SWITCH = {"On": True, "Off": False}


def setting(title: str, explanation: str | Label, *controls: QWidget) -> QFrame:
    layout = row(_words(title, explanation, controls[0]), 8, *controls, margins=MARGINS)
    layout.setStretch(0, 1)
    return frame("", layout)


def wide_setting(title: str, explanation: str, control: QWidget) -> QFrame:
    """For a control that would leave no room beside it in a small window."""
    return frame("", column(_words(title, explanation, control), control, margins=MARGINS))


def _words(title: str, explanation: str | Label, control: QWidget) -> QFrame:
    control.setAccessibleName(control.accessibleName() or title)
    if isinstance(explanation, str):
        explanation = Label(explanation, "muted", wrap=True)
    return frame("", column(Label(title, "strong", wrap=True), explanation, gap=2))


def choice(preferences: Preferences, name: str, options: Mapping[str, object]) -> Segments:
    segments = Segments(options)
    segments.show_value(getattr(preferences.current, name))
    segments.chosen.connect(partial(preferences.change, name))
    return segments


def count(preferences: Preferences, name: str, digits: int, zero: str = "Auto") -> QLineEdit:
    field = QLineEdit(str(getattr(preferences.current, name) or ""))
    field.setPlaceholderText(zero)
    field.setAlignment(Qt.AlignmentFlag.AlignRight)
    field.setFixedWidth(104)
    pattern = QRegularExpression(f"[0-9]{{0,{digits}}}")
    field.setValidator(QRegularExpressionValidator(pattern, field))
    field.editingFinished.connect(lambda: preferences.change(name, int(field.text() or 0)))
    return field
