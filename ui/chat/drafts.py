"""Keeps each chat's draft in the store, and the open chat's in the composer."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer

from app.draft import Draft, load_draft, save_draft
from ui.chat.composer import Composer
from ui.chat.open_chat import OpenChat

SAVE_MILLISECONDS = 700


class Drafts(QObject):
    def __init__(self, chat: OpenChat, composer: Composer) -> None:
        super().__init__(chat)
        self._chat = chat
        self._composer = composer
        self._saved = Draft()
        # Drafts that the store refused, which must still be there on coming back.
        self._unsaved: dict[int | None, Draft] = {}
        self._timer = QTimer(self, singleShot=True, interval=SAVE_MILLISECONDS)
        self._timer.timeout.connect(self.save)
        composer.changed.connect(self._save_soon)

    def show(self) -> None:
        self._saved = draft = self._stored(self._chat.id)
        self._composer.show_draft(draft if self._chat.is_replying else draft.unqueued())
        # Undo must not bring in another chat's text.
        self._composer.box.document().clearUndoRedoStacks()

    def save(self) -> None:
        self._timer.stop()
        if (draft := self._composer.draft()) != self._saved or self._chat.id in self._unsaved:
            self._store(self._chat.id, draft)
            self._saved = draft

    def of(self, chat_id: int | None) -> Draft:
        return self._composer.draft() if chat_id == self._chat.id else self._stored(chat_id)

    def _stored(self, chat_id: int | None) -> Draft:
        with self._chat.services.reporting():
            return self._unsaved.get(chat_id) or load_draft(self._chat.services.store, chat_id)
        return Draft()

    def change(self, chat_id: int | None, change: Callable[[Draft], Draft]) -> None:
        draft = change(self.of(chat_id))
        if chat_id == self._chat.id:
            self._composer.show_draft(draft)
            self.save()
        else:
            self._store(chat_id, draft)

    def _save_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _store(self, chat_id: int | None, draft: Draft) -> None:
        self._unsaved[chat_id] = draft
        with self._chat.services.reporting():
            save_draft(self._chat.services.store, chat_id, draft)
            del self._unsaved[chat_id]
