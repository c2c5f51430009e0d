"""Buttons, whose `look` selects a rule in the style sheet."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QSize, Qt, QTimer
from PySide6.QtGui import QGuiApplication, QIcon
from PySide6.QtWidgets import QPushButton

from ui.icons import ICON_SIZE, icon, pixmap
from ui.theme import colour
from ui.widgets.text import caption


class Button(QPushButton):
    def __init__(self, text: str, look: str = "plain", icon_name: str = "") -> None:
        # Qt has no setting for the gap between an icon and its text.
        super().__init__(f"  {caption(text)}" if text and icon_name else caption(text))
        self.setAccessibleName(text)
        self.setProperty("look", look)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        # A click leaves the keyboard where it was, so a focus ring shows only after Tab.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setIconSize(QSize(ICON_SIZE, ICON_SIZE))
        self.show_icon(icon_name)

    def show_icon(self, name: str) -> None:
        self._icon_name, self._icon_colour = name, colour("muted")
        if name:
            filled = self.property("look") == "round"
            tint, disabled_tint = ("on_accent", "muted") if filled else ("muted", "outline")
            # Few buttons are ever disabled, and drawing that icon takes as long as the other.
            enabled = self.isEnabled()
            self.setIcon(QIcon(pixmap(name, tint)) if enabled else icon(name, tint, disabled_tint))

    def changeEvent(self, event: QEvent) -> None:
        kind = event.type()
        # Every new parent also counts as a change of style.
        has_new_theme = kind == QEvent.Type.StyleChange and self._icon_colour != colour("muted")
        if has_new_theme or kind == QEvent.Type.EnabledChange:
            self.show_icon(self._icon_name)
        super().changeEvent(event)


class IconButton(Button):
    def __init__(self, icon_name: str, purpose: str, look: str = "icon", size: int = 32) -> None:
        super().__init__("", look, icon_name)
        self.setFixedSize(size, size)
        self.describe(purpose)

    def describe(self, purpose: str) -> None:
        self.setAccessibleName(purpose)
        self.setToolTip(purpose)


class CopyButton(IconButton):
    def __init__(self, purpose: str, source: Callable[[], str]) -> None:
        super().__init__("copy", purpose, size=28)
        self._source = source
        self._confirmation = QTimer(self, singleShot=True, interval=1500)
        self._confirmation.timeout.connect(self._reset)
        self.clicked.connect(self._copy)

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._source())
        self.show_icon("check")
        self._confirmation.start()

    def _reset(self) -> None:
        self.show_icon("copy")
