"""A field that filters a list, and steers it without giving up the keyboard."""

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QListWidget

from ui.icons import icon

_STEERING = (
    Qt.Key.Key_Up,
    Qt.Key.Key_Down,
    Qt.Key.Key_PageUp,
    Qt.Key.Key_PageDown,
    Qt.Key.Key_Return,
    Qt.Key.Key_Enter,
)


class ListField(QLineEdit):
    def __init__(self, purpose: str, results: QListWidget) -> None:
        super().__init__(placeholderText=purpose)
        self._results = results
        self._icon = self.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self._icon.setText(purpose)
        self.setProperty("look", "search")
        self.setAccessibleName(purpose)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _STEERING and self._results.isVisible():
            QApplication.sendEvent(self._results, event)
            event.accept()
        else:
            super().keyPressEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self._icon.setIcon(icon("search"))
        super().changeEvent(event)
