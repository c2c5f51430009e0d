"""The local API's part of the Settings page."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from ui.network.local_api import LocalApi
from ui.pages.settings_rows import SWITCH, choice, count, setting
from ui.preferences import Preferences
from ui.widgets.boxes import column, frame
from ui.widgets.buttons import Button, CopyButton
from ui.widgets.text import Label

_PURPOSE = "Lets editors and scripts on this computer use the loaded model."


class ApiSettings(QWidget):
    def __init__(self, api: LocalApi, preferences: Preferences) -> None:
        super().__init__()
        self._api = api
        self._preferences = preferences
        self._address = Label(look="muted", wrap=True)
        self._address.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._key = Label(look="muted", wrap=True)
        self._copy_address = CopyButton("Copy the address", lambda: api.url)
        self._copy_key = CopyButton("Copy the key", lambda: api.key)
        self._renew = Button("New key")
        self._renew.clicked.connect(api.renew_key)
        rows = (
            setting("Port", "Only this computer can reach it.", count(preferences, "api_port", 5)),
            setting("Address", self._address, self._copy_address),
            setting("Key", self._key, self._renew, self._copy_key),
        )
        divided = (part for each in rows for part in (frame("divider"), each))
        self._details = frame("", column(*divided, gap=0))
        switch = choice(preferences, "api_enabled", SWITCH)
        first = setting("OpenAI-compatible API", _PURPOSE, switch)
        self.setLayout(column(frame("card", column(first, self._details, gap=0))))
        api.changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        api = self._api
        self._details.setVisible(self._preferences.current.api_enabled)
        self._address.setText(api.url or ("Not running." if api.error else "Starting…"))
        # The key itself stays off the screen, which others may be watching.
        self._key.setText(api.key_remark or "Clients must send it. It is in the system keyring.")
        for button in (self._copy_address, self._copy_key, self._renew):
            button.setEnabled(bool(api.url))
