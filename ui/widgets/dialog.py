"""A short question or message in the window's own look."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button
from ui.widgets.text import Label


class Dialog(QDialog):
    """Enter and Escape both dismiss it, so a stray key never confirms."""

    def __init__(
        self, parent: QWidget | None, heading: str, text: str, dismiss: str, confirm: str = ""
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Dunnock")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        body = Label(text, "muted", wrap=True)
        body.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        body.setFixedWidth(400)
        dismiss_button = Button(dismiss)
        dismiss_button.clicked.connect(self.reject)
        buttons = row(STRETCH, dismiss_button)
        if confirm:
            confirm_button = Button(confirm, "danger")
            confirm_button.clicked.connect(self.accept)
            buttons.addWidget(confirm_button)
        self.setLayout(column(Label(heading, "heading"), body, 12, buttons, margins=(24,) * 4))
        dismiss_button.setDefault(True)
        dismiss_button.setFocus()
