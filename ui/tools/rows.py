"""The rows of the Tools page."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame, QWidget

from ui.pages.settings_rows import MARGINS, SWITCH
from ui.widgets.boxes import STRETCH, column, frame, row
from ui.widgets.buttons import IconButton
from ui.widgets.segments import Segments
from ui.widgets.text import ElidedLabel, Label, tooltip


def entry(title: str, remark: str, explanation: str, *controls: QWidget) -> QFrame:
    """Like a setting's row, for words of any length that come from elsewhere."""
    heading = row(ElidedLabel(title, "strong"), Label(remark, "small"), STRETCH)
    words = column(heading, gap=2)
    if explanation:
        words.addWidget(line := ElidedLabel(" ".join(explanation[:400].split()), "muted"))
        line.setToolTip(tooltip(explanation[:2000]))
    layout = row(words, 8, *controls, gap=4, margins=MARGINS)
    layout.setStretch(0, 1)
    return frame("", layout)


def switch(name: str, is_on: bool, switched: Callable[[bool], None]) -> Segments:
    segments = Segments(SWITCH)
    segments.setAccessibleName(name)
    for button in segments.findChildren(QWidget):
        button.setAccessibleName(f"{name} {button.accessibleName().lower()}")
    segments.show_value(is_on)
    segments.chosen.connect(switched)
    return segments


def action(icon_name: str, purpose: str, act: Callable[[], object]) -> IconButton:
    button = IconButton(icon_name, purpose, size=28)
    button.setToolTip(tooltip(purpose))
    button.clicked.connect(lambda: act())
    return button
