"""A passing message above the page, with one button that also dismisses it."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QPushButton

from ui.widgets.callout import Callout
from ui.widgets.text import announce

SHOWN_MILLISECONDS = 10_000


class PassingNotice(Callout):
    """`expired` is emitted when its time runs out."""

    expired = Signal()

    def __init__(self, button: QPushButton) -> None:
        super().__init__("info", "", button)
        self._timer = QTimer(self, singleShot=True)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.dismiss)
        self._timer.timeout.connect(self.expired)
        button.clicked.connect(self.dismiss)
        self.hide()

    def say(self, text: str, *, until_replaced: bool = False) -> None:
        super().say(text)
        announce(self, text)
        self._timer.stop()
        if not until_replaced:
            self._timer.start(SHOWN_MILLISECONDS)

    def dismiss(self) -> None:
        self._timer.stop()
        self.hide()
