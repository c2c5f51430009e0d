"""Asks for the name of a chat or a folder."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from app.chats.titles import TITLE_LENGTH, tidy
from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button
from ui.widgets.text import Label


class NameDialog(QDialog):
    named = Signal(str)

    def __init__(self, parent: QWidget, heading: str, name: str = "") -> None:
        super().__init__(parent)
        self.setWindowTitle("Dunnock")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._field = QLineEdit(name, maxLength=TITLE_LENGTH)
        self._field.setAccessibleName("Name")
        self._field.setMinimumWidth(400)
        self._field.selectAll()
        cancel, self._save = Button("Cancel"), Button("Save", "primary")
        cancel.clicked.connect(self.reject)
        self._save.clicked.connect(self._submit)
        buttons = row(STRETCH, cancel, self._save)
        self.setLayout(
            column(Label(heading, "heading"), 4, self._field, 12, buttons, margins=(24,) * 4)
        )
        self._save.setDefault(True)
        self._field.setFocus()
        self._field.textChanged.connect(self._allow_saving)
        self._allow_saving(name)

    def _allow_saving(self, name: str) -> None:
        self._save.setEnabled(bool(name.strip()))

    def _submit(self) -> None:
        self.named.emit(tidy(self._field.text()))
        self.accept()
