"""Selectable text that is exactly as tall as its content."""

import math

from PySide6.QtCore import QMimeData, Qt, QUrl
from PySide6.QtGui import (
    QFocusEvent,
    QKeyEvent,
    QKeySequence,
    QTextCursor,
    QTextOption,
    QWheelEvent,
)
from PySide6.QtWidgets import QTextEdit

from ui.theme import colour, reading_font

# A line's extra height goes above it; this much below makes the text look centred.
_ROOM_BELOW = 4
# Qt visits every mark at every paint.
_MAX_MARKS = 200


class TextView(QTextEdit):
    def __init__(self, purpose: str) -> None:
        super().__init__()
        self.setAccessibleName(purpose)
        self.setFrameShape(QTextEdit.Shape.NoFrame)
        self.setReadOnly(True)
        self.setUndoRedoEnabled(False)
        self.setFont(reading_font())
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabStopDistance(32)
        self.document().setDocumentMargin(0)
        self.viewport().setCursor(Qt.CursorShape.IBeamCursor)

    def wrap_at(self, width: int) -> None:
        # With a fixed wrap width instead, Qt lays out everything again whenever the height changes.
        if width != self.document().textWidth():
            self.document().setTextWidth(width)
        self.setFixedSize(width, math.ceil(self.document().size().height()) + _ROOM_BELOW)

    @property
    def is_filling(self) -> bool:
        return False

    def mark(self, words: str, current: int | None) -> int | None:
        """Highlights every match. Returns how far down the current one is, if there is any."""
        marks: list[QTextEdit.ExtraSelection] = []
        found = QTextCursor(self.document())
        while words and not (found := self.document().find(words, found)).isNull():
            marks.append(_marked(found, "found"))
        if current is None or not marks:
            self.setExtraSelections(marks[:_MAX_MARKS])
            return None
        current = min(current, len(marks) - 1)
        nearby = marks[max(0, current - _MAX_MARKS // 2) :][:_MAX_MARKS]
        self.setExtraSelections([*nearby, _marked(marks[current].cursor, "found_current")])
        return self.cursorRect(marks[current].cursor).top()

    def selected_text(self, plain: str) -> str:
        return plain

    def loadResource(self, kind: int, name: QUrl | str) -> None:
        """Loads nothing, where Qt would read local files."""

    def createMimeDataFromSelection(self) -> QMimeData:
        # Qt's also holds HTML, which would paste the theme's colours into other programs. It is
        # emptied and not replaced, since one made in Python crashes the clipboard at exit.
        data = super().createMimeDataFromSelection()
        text = self.selected_text(data.text())
        data.clear()
        data.setText(text)
        return data

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        keys = QKeySequence.StandardKey
        if event.matches(keys.Copy) or event.matches(keys.SelectAll):
            super().keyPressEvent(event)
        else:
            event.ignore()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        if event.reason() == Qt.FocusReason.MouseFocusReason:
            cursor = self.textCursor()
            cursor.clearSelection()
            self.setTextCursor(cursor)
        super().focusOutEvent(event)


def _marked(cursor: QTextCursor, tint: str) -> QTextEdit.ExtraSelection:
    mark = QTextEdit.ExtraSelection()
    mark.cursor = cursor
    mark.format.setBackground(colour(tint))
    mark.format.setForeground(colour("text"))
    return mark
