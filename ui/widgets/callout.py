"""A remark or a warning, with the buttons that deal with it."""

from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.text import IconLabel, Label


class Callout(QFrame):
    def __init__(self, kind: Literal["info", "warning"], text: str, *buttons: QWidget) -> None:
        super().__init__()
        self.setProperty("look", kind)
        self.label = Label(text, "muted" if kind == "info" else "", wrap=True)
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        mark = IconLabel(kind, "muted" if kind == "info" else "danger")
        line = row(mark, 2, self.label)
        line.setStretchFactor(self.label, 1)
        layout = column(line, margins=(12, 10, 12, 10))
        if len(buttons) == 1:
            line.addWidget(buttons[0])
        elif buttons:
            # Beside the text, several would squeeze it in a small window.
            layout.addLayout(row(STRETCH, *buttons))
        self.setLayout(layout)

    def say(self, text: str) -> None:
        """Hides when there is nothing to say."""
        self.label.setText(text)
        self.setVisible(bool(text))
