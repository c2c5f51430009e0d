"""The settings, as the open window holds them."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, Signal

from app.settings import Settings, save_settings
from engine.errors import DunnockError


class Preferences(QObject):
    """A change that cannot be saved still applies until the window closes."""

    changed = Signal(str)
    failed = Signal(str)

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.current = settings

    def change(self, name: str, value: Any) -> None:
        if getattr(self.current, name) == value:
            return
        self.current = replace(self.current, **{name: value})
        self.changed.emit(name)
        try:
            save_settings(**{name: value})
        except DunnockError as error:
            self.failed.emit(str(error))
