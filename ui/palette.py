"""The command palette: every command, model and chat, found by typing part of its name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from PySide6.QtCore import QEvent, QObject, QRect, Qt, Signal
from PySide6.QtGui import (
    QAction,
    QColor,
    QKeyEvent,
    QKeySequence,
    QMouseEvent,
    QPainter,
    QPaintEvent,
)
from PySide6.QtWidgets import QWidget
from shiboken6 import isValid

from app.chats.words import folded
from ui.list_field import ListField
from ui.painted_list import PaintedList, draw_text
from ui.widgets.boxes import STRETCH, centred, column, frame
from ui.widgets.text import Label

_WIDTH, _TOP, _SHADE = 560, 56, 80
_ROWS_IN_VIEW, _MAX_ROWS = 9, 100


@dataclass(frozen=True)
class Choice:
    title: str
    hint: str
    run: Callable[[], object]

    @classmethod
    def of(cls, action: QAction) -> "Choice":
        keys = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        return cls(action.text(), keys, action.trigger)


class _ChoiceList(PaintedList[Choice]):
    chosen = Signal(object)

    def choose(self, value: Choice) -> None:
        self.chosen.emit(value)

    def draw(self, painter: QPainter, area: QRect, value: Choice, is_hovered: bool) -> None:
        taken = draw_text(painter, area, value.hint, "muted", small=True, at_right=True)
        draw_text(painter, area.adjusted(0, 0, -taken - 16, 0), value.title)


class Palette(QWidget):
    """Covers the window, and goes when it loses the keyboard."""

    def __init__(self, window: QWidget, choices: Sequence[Choice]) -> None:
        super().__init__(window)
        self.setAccessibleName("Command palette")
        self._window = window
        self._earlier_focus: QWidget | None = None
        self._choices = [(folded(f"{choice.title} {choice.hint}"), choice) for choice in choices]
        self.results = _ChoiceList("Commands", 36)
        self.results.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.field = ListField("Type a command, a model or a chat", self.results)
        self._nothing = Label("Nothing has that name. Try fewer letters.", "muted")
        self._nothing.setContentsMargins(10, 8, 10, 8)
        self._card = frame(
            "card", column(self.field, self.results, self._nothing, margins=(8,) * 4)
        )
        self.setLayout(column(_TOP, centred(column(self._card), _WIDTH), STRETCH))
        self.field.textChanged.connect(self._filter)
        self.results.chosen.connect(self._run)
        self._filter("")

    def open(self) -> None:
        self._earlier_focus = self._window.focusWidget()
        self.resize(self._window.size())
        self.show()
        self.field.setFocus()
        self.field.installEventFilter(self)
        self._window.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if watched is self._window and event.type() == QEvent.Type.Resize:
            self.resize(self._window.size())
        elif event.type() == QEvent.Type.FocusOut and self._window.focusWidget() is not self.field:
            self.hide()
            self.deleteLater()
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(0, 0, 0, _SHADE))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if not self._card.underMouse():
            self._dismiss()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._dismiss()

    def _dismiss(self) -> None:
        earlier = self._earlier_focus
        # A message's row is discarded when a growing reply pushes it out of view.
        (earlier if earlier and isValid(earlier) else self._window).setFocus()
        self.hide()
        self.deleteLater()

    def _filter(self, typed: str) -> None:
        words = folded(typed).split()
        matching = (choice for name, choice in self._choices if all(w in name for w in words))
        found = list(islice(matching, _MAX_ROWS))
        self.results.show_values(found)
        self.results.setCurrentRow(0)
        self.results.setFixedHeight(min(len(found), _ROWS_IN_VIEW) * self.results.row_height)
        self.results.setVisible(bool(found))
        self._nothing.setVisible(not found)

    def _run(self, choice: Choice) -> None:
        self._dismiss()
        choice.run()
