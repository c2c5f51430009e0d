"""What can be done in a chat, from the keyboard, the palette and a reply's menu."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QPoint
from PySide6.QtGui import QAction, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu

from app.chats.records import StoredMessage
from ui.icons import icon
from ui.menus import passing_menu
from ui.widgets.text import caption

if TYPE_CHECKING:
    from ui.chat.page import ChatPage


class ChatCommands(QObject):
    """A command acts on the message that has the focus, or else on the last that suits it."""

    def __init__(self, page: "ChatPage") -> None:
        super().__init__(page)
        self._page = page
        self._chat = page.open
        self._services = page.open.services
        on_reply = partial(self._on_message, "assistant")
        table: list[tuple[str, str, Callable[[], object]]] = [
            ("Find in this chat", "Ctrl+F", page.find_bar.open),
            ("Next match", "Ctrl+G", partial(page.find_bar.step, 1)),
            ("Previous match", "Ctrl+Shift+G", partial(page.find_bar.step, -1)),
            ("Attach files…", "Ctrl+O", page.attaching.choose),
            ("Chat options…", "Ctrl+Shift+O", self.show_options),
            ("Turn thinking on or off", "Ctrl+T", self.toggle_thinking),
            ("Turn tools on or off", "Ctrl+U", page.calls.toggle_tools),
            ("Allow the call once", "Ctrl+Shift+A", partial(page.calls.answer_question, "once")),
            ("Deny the call", "Ctrl+Shift+D", partial(page.calls.answer_question, "deny")),
            ("Show or hide the result viewer", "Ctrl+E", page.calls.toggle_viewer),
            ("Previous call", "Alt+PgUp", partial(page.calls.step, -1)),
            ("Next call", "Alt+PgDown", partial(page.calls.step, 1)),
            ("Show the prompt", "Ctrl+I", partial(on_reply, self._show_prompt)),
            ("Compare with another model…", "Ctrl+D", self._offer_comparison),
            ("Retry", "Ctrl+R", partial(on_reply, page.turns.retry)),
            ("Retry with another model…", "Ctrl+Shift+R", partial(on_reply, self._offer_retry)),
            ("Continue the reply", "Ctrl+J", partial(on_reply, page.turns.resume)),
            ("Stop", "Ctrl+.", page.stop),
            ("Copy the reply", "Ctrl+Shift+C", partial(on_reply, _copy)),
            ("Edit your message", "", self.edit_question),
            ("Edit the reply", "", partial(on_reply, page.edit)),
            ("Previous version", "Ctrl+[", partial(self._step_version, -1)),
            ("Next version", "Ctrl+]", partial(self._step_version, 1)),
            ("Previous message", "Alt+Up", partial(page.transcript.step, -1)),
            ("Next message", "Alt+Down", partial(page.transcript.step, 1)),
            ("Go to the composer", "Ctrl+L", page.composer.setFocus),
        ]
        self.actions = [self._action(*entry) for entry in table]

    def show_options(self) -> None:
        from ui.chat.options import OptionsDialog

        self._page.update_composer()
        OptionsDialog(self._page, self._chat).open()

    def toggle_thinking(self) -> None:
        if (is_on := self._chat.is_thinking) is not None:
            self._chat.change_options(replace(self._chat.options, thinking=not is_on))
        else:
            self._chat.services.failed.emit("This model has no switch for thinking.")

    def edit_question(self) -> None:
        self._on_message("user", self._page.edit)

    def show_menu(self, reply: StoredMessage, where: QPoint) -> None:
        page, menu = self._page, passing_menu(self._page, "More actions")
        menu.addAction(icon("edit"), "Edit", partial(page.edit, reply))
        menu.addAction(icon("continue"), "Continue", partial(page.turns.resume, reply))
        retry = menu.addMenu(icon("retry"), "Retry with")
        self._add_models(retry, _author(reply), partial(page.turns.retry, reply))
        compare = menu.addMenu(icon("compare"), "Compare with")
        self._add_models(compare, _author(reply), partial(page.compare, reply))
        menu.addSeparator()
        menu.addAction(icon("prompt"), "Show the prompt", partial(self._show_prompt, reply))
        self._add_links(menu, reply)
        menu.popup(where)

    def _add_links(self, menu: QMenu, reply: StoredMessage) -> None:
        """The keyboard's way to a link."""
        from ui.markdown.links import links_in, open_link

        if addresses := links_in(reply.message.text):
            links = menu.addMenu("Open a link")
            for address in addresses:
                links.addAction(caption(address), partial(open_link, address))

    def _action(self, text: str, keys: str, act: Callable[[], object]) -> QAction:
        action = QAction(text, self)
        action.setShortcut(QKeySequence(keys))
        action.triggered.connect(lambda: act() if self._page.isVisible() else None)
        return action

    def _focused(self) -> StoredMessage | None:
        message_id = self._page.transcript.focused_message()
        return self._chat.message(message_id) if message_id else None

    def _on_message(self, role: str, act: Callable[[StoredMessage], object]) -> None:
        focused = self._focused()
        if stored := focused if focused and focused.message.role == role else self._chat.last(role):
            act(stored)

    def _step_version(self, distance: int) -> None:
        if stored := self._focused() or self._chat.last("assistant"):
            with self._chat.services.reporting():
                versions = self._services.store.versions(stored)
                if 0 <= (index := versions.index(stored.id) + distance) < len(versions):
                    had_focus = self._page.transcript.focused_message()
                    self._chat.show_version(versions[index])
                    if had_focus and (row := self._page.transcript.row_of(versions[index])):
                        row.setFocus()

    def _show_prompt(self, reply: StoredMessage) -> None:
        from ui.chat.prompt_view import prompt_view

        with self._chat.services.reporting():
            prompt_view(self._page, self._services.store.history(reply.id)).open()

    def _offer_retry(self, reply: StoredMessage) -> None:
        self._offer_models("Retry with", _author(reply), partial(self._page.turns.retry, reply))

    def _offer_comparison(self) -> None:
        page = self._page
        if page.composer.can_ask:
            self._offer_models("Compare with", self._services.model.name, page.ask_and_compare)
        elif reply := self._chat.last("assistant"):
            self._offer_models("Compare with", _author(reply), partial(page.compare, reply))
        else:
            self._chat.services.failed.emit(
                "Write a message first. Compare then puts it to two models."
            )

    def _offer_models(self, title: str, but: str, chosen: Callable[[str], object]) -> None:
        menu = passing_menu(self._page, title)
        menu.addAction(title).setEnabled(False)
        self._add_models(menu, but, chosen)
        menu.popup(self._page.composer.mapToGlobal(QPoint(0, -menu.sizeHint().height() - 4)))

    def _add_models(self, menu: QMenu, but: str, chosen: Callable[[str], object]) -> None:
        offers, loaded = self._services.shelf.offers or (), self._services.model.name
        downloaded = (offer.name for offer in offers if offer.is_downloaded)
        for name in dict.fromkeys([loaded, *downloaded]):
            if name not in ("", but):
                menu.addAction(caption(name), partial(chosen, name))
        menu.addAction(icon("models"), "More models…", self._page.models_requested.emit)


def _author(reply: StoredMessage) -> str:
    return reply.outcome.model.name if reply.outcome and reply.outcome.model else ""


def _copy(reply: StoredMessage) -> None:
    QGuiApplication.clipboard().setText(reply.message.text)
