"""Everything that the window can be told to do, with its keys."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QAction, QKeySequence

from app.chats.chat import Chat, is_temporary
from ui.keeping.transfers import FORMATS
from ui.sidebar.entries import entries
from ui.wording import short_name

if TYPE_CHECKING:
    from ui.chat.page import ChatPage
    from ui.window import MainWindow


class Commands:
    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        self._conditions: dict[QAction, Callable[[], object]] = {}
        arranging, change = window.arranging, window.services.preferences.change
        deleting, transfers = arranging.deleting, arranging.transfers
        self._add("New chat", window.new_chat, "Ctrl+N")
        self._add("New temporary chat", window.new_temporary_chat, "Ctrl+Shift+N")
        self._add("Search all chats", window.search, "Ctrl+K", "Ctrl+Shift+F")
        self._add("Switch model", window.header.show_models_menu, "Ctrl+Shift+M")
        self._rename = self._add_for_chat("Rename chat…", arranging.rename, "F2")
        self._add_for_chat("Pin or unpin chat", arranging.toggle_pin, stored_only=True)
        self._add_for_chat("Move chat to a folder…", arranging.ask_for_folder, stored_only=True)
        for name in FORMATS:
            keys = ["Ctrl+S"] if name == "Markdown" else []
            export = partial(transfers.export, format_name=name)
            self._add_for_chat(f"Export chat as {name}…", export, *keys)
        # No key, since any with Delete or Backspace can be pressed by accident while editing.
        self._add_for_chat("Delete chat", deleting.delete)
        undo = self._add("Undo deleting a chat", deleting.undo, "Ctrl+Shift+T", "Ctrl+Z")
        self._conditions[undo] = lambda: deleting.can_undo
        self.for_all_chats = [
            self._add("Import chats…", transfers.choose_import),
            self._add("Export all chats…", transfers.export_all),
        ]
        self._add("Next chat", partial(self._step, 1), "Ctrl+PgDown", "Ctrl+Tab")
        self._add("Previous chat", partial(self._step, -1), "Ctrl+PgUp", "Ctrl+Shift+Tab")
        self._add("Go to the next part of the window", window.focus_next_part, "F6")
        self._add("Show or hide the sidebar", window.toggle_sidebar, "Ctrl+B")
        self._add("Models", window.show_models)
        self._add("Tools", window.show_tools)
        self._add("Settings", window.show_settings, "Ctrl+,")
        for theme in ("light", "dark", "system"):
            self._add(f"Use the {theme} theme", partial(change, "theme", theme))
        self._add("Quit", window.close, "Ctrl+Q")
        self.palette = self._add("All commands…", self.show_palette, "Ctrl+Shift+P", "F1")

    def add_chat_page(self, page: "ChatPage") -> None:
        self._window.insertActions(self._rename, page.commands())
        self._conditions |= dict.fromkeys(page.commands(), page.isVisible)

    def show_palette(self) -> None:
        from ui.palette import Choice, Palette

        window = self._window
        choices = [
            Choice.of(action)
            for action in window.actions()
            if action is not self.palette
            and action.isEnabled()
            and self._conditions.get(action, lambda: True)()
        ]
        choices += [
            Choice(short_name(name), "Model", partial(window.choose_model, name))
            for name in window.header.model_names()
        ]
        choices += [
            Choice(chat.title, "Chat", partial(window.open_chat, chat.id))
            for chat in window.sidebar.chats.all_chats
        ]
        Palette(window, choices).open()

    def _add(self, title: str, run: Callable[[], object], *keys: str) -> QAction:
        action = QAction(title, self._window)
        action.setShortcuts([QKeySequence(key) for key in keys])
        action.triggered.connect(lambda: run())
        self._window.addAction(action)
        return action

    def _add_for_chat(
        self, title: str, use: Callable[[Chat], None], *keys: str, stored_only: bool = False
    ) -> QAction:
        def target() -> Chat | None:
            chat = self._chat_in_hand()
            return None if chat and stored_only and is_temporary(chat.id) else chat

        def run() -> None:
            if chat := target():
                use(chat)

        action = self._add(title, run, *keys)
        self._conditions[action] = target
        return action

    def _chat_in_hand(self) -> Chat | None:
        sidebar = self._window.sidebar
        if self._window.focusWidget() is not sidebar.chats:
            return sidebar.chat(self._window.shown_chat_id())
        entry = sidebar.chats.current_value()
        return entry if isinstance(entry, Chat) else None

    def _step(self, step: int) -> None:
        chats = self._window.sidebar.chats
        listed = entries(chats.all_chats, chats.open_folders)
        if ids := [entry.id for entry in listed if isinstance(entry, Chat)]:
            shown = self._window.shown_chat_id()
            index = ids.index(shown) + step if shown in ids else min(0, step)
            self._window.open_chat(ids[index % len(ids)])
