"""A user's message: exactly what was typed, in a bubble."""

import math

from PySide6.QtGui import QTextCursor

from app.chats.records import StoredMessage
from engine.chat.messages import AttachmentPart
from ui.markdown.formats import spaced_block
from ui.transcript.row import Actions, Row
from ui.transcript.versions import VersionSwitcher
from ui.widgets.boxes import STRETCH, frame, row, show_if
from ui.widgets.buttons import CopyButton, IconButton
from ui.widgets.chip import FileChip
from ui.widgets.reader import Reader
from ui.widgets.text_view import TextView
from ui.wording import counted

_PADDING = 16
_CHIP_WIDTH = 280


class QuestionRow(Row):
    def __init__(self, stored: StoredMessage, versions: list[int]) -> None:
        edit = IconButton("edit", "Edit", size=28)
        actions = Actions(CopyButton("Copy", lambda: stored.message.text), edit)
        super().__init__(TextView("Your message"), actions, is_last=False)
        edit.clicked.connect(lambda: self.edit_requested.emit(stored))
        cursor = QTextCursor(self.text.document())
        cursor.setBlockFormat(spaced_block())
        cursor.insertText(stored.message.text)
        self._fitted_width = 0
        self._bubble = frame("bubble")
        self.text.setParent(self._bubble)
        self.text.move(_PADDING, 7)
        footer = row(STRETCH, actions, gap=2)
        if len(versions) > 1:
            footer.addWidget(VersionSwitcher(versions, stored.id, self.version_chosen))
        self._column.setSpacing(2)
        self._column.setContentsMargins(0, 8, 0, 0)
        for file in stored.message.attachments:
            self._column.addLayout(row(STRETCH, self._chip(file), margins=(0, 0, 0, 4)))
        self._column.addLayout(row(STRETCH, self._bubble))
        show_if(bool(stored.message.text), self._bubble)
        self._column.addLayout(footer)

    def _chip(self, file: AttachmentPart) -> FileChip:
        view = IconButton("chevron-right", "Show the file's text", size=28)
        view.clicked.connect(lambda: Reader(self.window(), file.name, file.text).open())
        chip = FileChip(file.name, counted(len(file.text), "character"), view)
        chip.setFixedWidth(_CHIP_WIDTH)
        return chip

    def _wrap_text(self, width: int) -> None:
        if width != self._fitted_width:
            self._fitted_width = width
            widest = width * 4 // 5 - 2 * _PADDING
            self.text.wrap_at(widest)
            self.text.wrap_at(min(widest, math.ceil(self.text.document().idealWidth()) + 1))
            self._bubble.setFixedSize(self.text.width() + 2 * _PADDING, self.text.height() + 14)
