"""A file, as a small card."""

from PySide6.QtWidgets import QFrame, QWidget

from ui.widgets.boxes import column, row
from ui.widgets.text import ElidedLabel, IconLabel, tooltip


class FileChip(QFrame):
    def __init__(self, name: str, remark: str, *buttons: QWidget) -> None:
        super().__init__()
        self.setProperty("look", "chip")
        self.setAccessibleName(name)
        self.setToolTip(tooltip(name))
        self.remark = ElidedLabel(remark, "small")
        words = column(ElidedLabel(name), self.remark, gap=0)
        layout = row(IconLabel("file", "accent", 22), words, *buttons, margins=(10, 6, 6, 6))
        layout.setStretch(1, 1)
        self.setLayout(layout)
