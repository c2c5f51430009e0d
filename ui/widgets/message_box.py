"""The box in which a message is typed."""

import math
from collections.abc import Callable

from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QInputMethodEvent, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QTextEdit

from ui.theme import reading_font

MAX_HEIGHT = 200


class MessageBox(QTextEdit):
    """Grows with its text. Enter submits, and Shift+Enter starts a new line."""

    submitted = Signal()
    up_pressed_when_empty = Signal()

    def __init__(self, purpose: str, divert: Callable[[QMimeData], bool]) -> None:
        """`divert` sees what is pasted first, and says whether it took it."""
        super().__init__()
        self._divert = divert
        self._composing = False
        self.setAccessibleName(purpose)
        self.setAcceptRichText(False)
        self.setTabChangesFocus(True)
        self.setFont(reading_font())
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def text(self) -> str:
        return self.toPlainText()

    def set_text(self, text: str) -> None:
        self.setPlainText(text)
        self.moveCursor(QTextCursor.MoveOperation.End)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return source.hasUrls() or source.hasImage() or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if not self._divert(source):
            super().insertFromMimeData(source)

    def inputMethodEvent(self, event: QInputMethodEvent) -> None:
        self._composing = bool(event.preeditString())
        super().inputMethodEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Up and self.document().isEmpty() and not self._composing:
            self.up_pressed_when_empty.emit()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
            self.ensureCursorVisible()
        elif not self._composing:
            self.submitted.emit()

    def _fit(self) -> None:
        wanted = max(math.ceil(self.document().size().height()), self.fontMetrics().height() + 8)
        policy = Qt.ScrollBarPolicy
        # Left to Qt, the bar appears for a moment with every new line, and rewraps the text.
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAlwaysOn if wanted > MAX_HEIGHT else policy.ScrollBarAlwaysOff
        )
        self.setFixedHeight(min(wanted, MAX_HEIGHT))
