"""Plain text in a fixed-width font."""

from PySide6.QtGui import QTextOption
from PySide6.QtWidgets import QPlainTextEdit

from ui.theme import MONOSPACE


class CodeBox(QPlainTextEdit):
    def __init__(self, purpose: str, look: str = "code", *, is_editable: bool = False) -> None:
        super().__init__(
            readOnly=not is_editable, tabChangesFocus=True, undoRedoEnabled=is_editable
        )
        self.setProperty("look", look)
        self.setAccessibleName(purpose)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabStopDistance(32)
        font = self.font()
        font.setFamilies(MONOSPACE)
        font.setPixelSize(13)
        self.setFont(font)
