"""A dialog that shows a long plain text exactly."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from ui.widgets.boxes import STRETCH, Item, column, row
from ui.widgets.buttons import Button, CopyButton
from ui.widgets.code_box import CodeBox
from ui.widgets.text import ElidedLabel


class Reader(QDialog):
    def __init__(self, parent: QWidget, title: str, text: str, *above: Item) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.view = CodeBox(title, "field")
        self.view.setPlainText(text)
        close = Button("Close")
        close.clicked.connect(self.accept)
        heading = row(ElidedLabel(title, "heading"), STRETCH, CopyButton("Copy all", lambda: text))
        layout = column(heading, *above, self.view, row(STRETCH, close), gap=12, margins=(20,) * 4)
        layout.setStretchFactor(self.view, 1)
        self.setLayout(layout)
        close.setDefault(True)
        self.view.setFocus()
        window = parent.window()
        self.resize(min(820, window.width() - 48), min(720, window.height() - 48))
