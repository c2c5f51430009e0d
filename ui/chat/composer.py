"""The card in which a message is written and sent."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QFrame

from app.draft import Draft, written
from engine.chat.messages import AttachmentPart
from ui.chat.meter import ContextMeter
from ui.chat.tray import FileTray
from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button, IconButton
from ui.widgets.message_box import MessageBox
from ui.widgets.text import ElidedLabel, IconLabel


class Composer(QFrame):
    changed = Signal()
    send_requested = Signal()
    stop_requested = Signal()

    def __init__(self, divert: Callable[[QMimeData], bool]) -> None:
        super().__init__()
        self.setProperty("look", "composer")
        self.setCursor(Qt.CursorShape.IBeamCursor)
        self._draft = Draft()
        self._has_model = self._is_replying = False
        self.box = MessageBox("Message", divert)
        self.box.submitted.connect(self._submit)
        self.box.textChanged.connect(self.changed)
        self.changed.connect(self.update_buttons)
        self.setFocusProxy(self.box)
        self.tray = FileTray()
        self.tray.removed.connect(self._remove)
        self.attach = IconButton("attach", "Attach files")
        self.options = IconButton("settings", "Chat options")
        self.options.setCheckable(True)
        self.thinking = Button("Think", "switch", "think")
        self.thinking.setCheckable(True)
        self.thinking.setToolTip("Lets the model reason before it answers")
        self.tools = Button("Tools", "switch", "tools")
        self.tools.setCheckable(True)
        self.tools.setToolTip("Lets the model call tools in this chat")
        self.choose_tools = IconButton("chevron-right", "Choose tools", size=28)
        self.meter = ContextMeter()
        self._send = IconButton("send", "Send", "round")
        self._send.clicked.connect(self._submit)
        self._stop = IconButton("stop", "Stop", "round")
        self._stop.clicked.connect(self.stop_requested)
        self._editing = _Strip("edit", "Cancel editing", self.end_editing)
        self._queued = _Strip("clock", "Take back the queued message", self._unqueue)
        tools = row(
            self.attach, self.options, 4, self.thinking, 4, self.tools, self.choose_tools, gap=0
        )
        footer = row(tools, STRETCH, self.meter, 2, self._send, self._stop)
        above = self._queued, self._editing, self.tray
        self.setLayout(column(*above, self.box, footer, gap=2, margins=(12, 10, 10, 10)))
        self.show_draft(Draft())

    @property
    def can_ask(self) -> bool:
        return self._send.isEnabled() and not (self._is_replying or self._draft.edits_reply)

    def draft(self) -> Draft:
        return replace(self._draft, message=written(self.box.text(), self.tray.files))

    def show_draft(self, draft: Draft) -> None:
        self._draft = draft
        self.tray.show_files(draft.message.attachments)
        if draft.message.text != self.box.text():
            self.box.set_text(draft.message.text)
        edited = "the reply" if self._draft.edits_reply else "a message"
        hint = f"Editing {edited}. The original stays as an earlier version."
        self._editing.say(hint if draft.editing else "")
        queued = [draft.queued.text[:200], *(file.name for file in draft.queued.attachments)]
        self._queued.say(" ".join(["Queued:", *" ".join(queued).split()]) if any(queued) else "")
        self.changed.emit()

    def end_editing(self) -> None:
        if self._draft.editing:
            self.show_draft(self.draft().cleared())

    def show_state(self, model_title: str, *, is_replying: bool) -> None:
        self._has_model, self._is_replying = bool(model_title), is_replying
        if not model_title:
            self.box.setPlaceholderText("Choose a model to send a message")
        else:
            self.box.setPlaceholderText(
                "Queue a message" if is_replying else f"Message {model_title}"
            )
        self.update_buttons()

    def update_buttons(self) -> None:
        has_content = bool(self.box.text().strip() or self.tray.files)
        must_wait = self.tray.is_reading or (self._is_replying and bool(self._draft.editing))
        is_answerable = self._has_model or self._draft.edits_reply
        self._send.setEnabled(has_content and is_answerable and not must_wait)
        self._send.describe(
            "Queue" if self._is_replying else "Save" if self._draft.edits_reply else "Send"
        )
        self._send.setVisible(has_content or not self._is_replying)
        self._stop.setVisible(self._is_replying)
        self.attach.setEnabled(not self._draft.edits_reply)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.setFocus()

    def _remove(self, file: AttachmentPart) -> None:
        self.show_draft(self.draft().without_file(file))

    def _unqueue(self) -> None:
        self.show_draft(self.draft().unqueued())

    def _submit(self) -> None:
        if self._send.isEnabled():
            self.send_requested.emit()


class _Strip(QFrame):
    def __init__(self, icon_name: str, undo_purpose: str, undo: Callable[[], None]) -> None:
        super().__init__()
        self._label = ElidedLabel(look="small")
        button = IconButton("close", undo_purpose, size=28)
        button.clicked.connect(undo)
        mark = IconLabel(icon_name, "accent", 16)
        self.setLayout(row(mark, self._label, STRETCH, button, margins=(4, 0, 2, 0)))

    def say(self, text: str) -> None:
        self._label.setText(text)
        self.setVisible(bool(text))
