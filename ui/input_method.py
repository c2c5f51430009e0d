"""Input methods on Linux, where PySide6's Qt has a plug-in for IBus and none for Fcitx."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QGuiApplication, QInputMethodEvent, QKeyEvent

# Fcitx 5 also speaks IBus, whose plug-in looks for IBus itself unless it is told of the portal.
_THROUGH_IBUS = {"QT_IM_MODULES": "ibus", "IBUS_USE_PORTAL": "1"}
_PATIENCE_SECONDS = 0.1


@contextmanager
def fcitx_through_ibus() -> Iterator[None]:
    """Qt reads the variables while the application is made. Its children must not inherit them."""
    changes = _THROUGH_IBUS if _wants_fcitx() else {}
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)


class KeyOrder(QObject):
    """Keeps a key that ends a composition, as a space does in Korean, behind the composed text.

    Through IBus, the key can arrive a moment before the text that it commits.
    """

    def __init__(self, application: QGuiApplication) -> None:
        super().__init__(application)
        self._is_composing = False
        # On the application itself, the filter would slow every event.
        application.focusObjectChanged.connect(self._watch)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QInputMethodEvent):
            self._is_composing = bool(event.preeditString())
        elif isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.text():
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._is_composing and time.monotonic() < deadline:
                time.sleep(0.001)
                QGuiApplication.sendPostedEvents(None, QEvent.Type.MetaCall)
        return False

    def _watch(self, focused: QObject | None) -> None:
        self._is_composing = False
        if focused:
            focused.installEventFilter(self)


def _wants_fcitx() -> bool:
    chosen = os.environ.get("QT_IM_MODULES") or os.environ.get("QT_IM_MODULE")
    if "WAYLAND_DISPLAY" in os.environ:
        # With no choice, or with "wayland" first, the compositor is the input method's go-between.
        return (chosen or "").startswith("fcitx")
    return "fcitx" in (chosen or os.environ.get("XMODIFIERS", ""))
