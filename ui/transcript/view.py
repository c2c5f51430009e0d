"""A scrolling column that has widgets only for the messages in view."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QRectF, Qt, QTimer
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QFrame

from ui.theme import COLUMN_WIDTH, colour
from ui.widgets.boxes import GUTTER, use_own_viewport
from ui.widgets.buttons import IconButton

if TYPE_CHECKING:
    from ui.transcript.row import Row

_GUESSED_HEIGHT = 120
_NARROWEST = 120
# Rows this far out of view stay, so that a selection survives a short scroll.
_ROWS_KEPT_AROUND = 2


@dataclass(frozen=True)
class Hit:
    """The match in a message that has this many others before it."""

    words: str
    message_id: int
    occurrence: int = 0


class Transcript(QAbstractScrollArea):
    """Its position is a row and an offset into it, so no other row's height can move the view."""

    def __init__(self, make_row: Callable[[int], "Row"]) -> None:
        super().__init__()
        use_own_viewport(self)
        self.message_ids: list[int] = []
        self._make_row = make_row
        self._rows: dict[int, Row] = {}
        self._heights: list[int] = []
        self._top = self._offset = self._bar_value = 0
        self._following = True
        self._arranging = False
        self._measured: set[int] = set()
        self._hit: Hit | None = None
        self._is_seeking = False
        self.setAccessibleName("Messages")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().setSingleStep(28)
        self._to_end = IconButton("arrow-down", "Go to the end", "float")
        self._to_end.setParent(self)
        self._to_end.clicked.connect(self.follow)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._show_focus)

    def show_messages(self, message_ids: list[int], *, keep_place: bool = False) -> None:
        known = len(self.message_ids)
        if keep_place and 0 < known < len(message_ids) and message_ids[:known] == self.message_ids:
            # Messages were only added, so a selection and the reader stay as they are.
            for row in self._rows.values():
                row.is_last = False
                row.update_actions()
            self.message_ids = message_ids
            self._heights += [_GUESSED_HEIGHT] * (len(message_ids) - known)
            self.arrange()
            return
        self.message_ids = message_ids
        self._hit, self._is_seeking = None, False
        self._heights = [_GUESSED_HEIGHT] * len(message_ids)
        self._following = not keep_place or self._top >= len(message_ids)
        self._discard_rows(keep=range(0))
        self.arrange()

    def follow(self) -> None:
        self._following = True
        self.arrange()

    def show_hit(self, hit: Hit | None) -> None:
        self._hit = hit if hit and hit.message_id in self.message_ids else None
        self._is_seeking = self._hit is not None
        for index in self._rows:
            self._mark(index)
        self.arrange()

    def step(self, distance: int) -> None:
        """Moves the focus to a neighbouring message, or at first to the last one in view."""
        if not self._rows:
            return
        height = self.viewport().height()
        index = max((i for i, row in self._rows.items() if row.y() < height), default=self._top)
        if (focused := self.focused_message()) is not None:
            index = min(max(self.message_ids.index(focused) + distance, 0), len(self._heights) - 1)
        self._top, self._offset = index, -height // 4
        self._hold_place()
        self._rows[index].setFocus(Qt.FocusReason.ShortcutFocusReason)

    def focused_message(self) -> int | None:
        focus = self.window().focusWidget()
        within = (index for index, row in self._rows.items() if row.holds(focus))
        return next((self.message_ids[index] for index in within), None)

    def row_of(self, message_id: int) -> "Row | None":
        return next(
            (row for i, row in self._rows.items() if self.message_ids[i] == message_id), None
        )

    def arrange(self) -> None:
        if not self._arranging:
            self._measured.clear()
            self._place()

    def scrollContentsBy(self, dx: int, dy: int) -> None:  # noqa: N802
        if self._arranging:
            return
        bar = self.verticalScrollBar()
        self._is_seeking = False
        distance = bar.value() - self._bar_value
        self._following = bar.value() == bar.maximum()
        if bar.value() and abs(distance) <= 2 * self.viewport().height():
            self._offset += distance
        else:
            tops = [0, *accumulate(self._heights[:-1])]
            self._top = bisect_right(tops, bar.value()) - 1
            self._offset = bar.value() - tops[self._top]
        self._place()

    def paintEvent(self, event: QPaintEvent) -> None:
        for row in self._rows.values():
            if row.hasFocus():
                with QPainter(self.viewport()) as painter:
                    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                    painter.setPen(colour("accent"))
                    ring = QRectF(row.geometry()).adjusted(-10.5, -3.5, 10.5, -1.5)
                    painter.drawRoundedRect(ring, 12, 12)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._to_end.move((self.width() - self._to_end.width()) // 2, self.height() - 44)
        self.arrange()

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Show):
            self.arrange()
        return super().viewportEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self._rows:
            # A document holds the colours that it was written with.
            self._discard_rows(keep=range(0))
            QTimer.singleShot(0, self, self.arrange)
        super().changeEvent(event)

    def _place(self) -> None:
        if self._arranging or not self.isVisible() or not self.message_ids:
            return
        self._arranging = True
        try:
            if self._is_seeking:
                self._seek()
            if not self._following:
                self._settle()
                self._following = self._place_rows() <= self.viewport().height()
            if self._following:
                self._top = len(self.message_ids) - 1
                self._offset = self._measure(self._top) - self.viewport().height()
                self._settle()
                self._place_rows()
            self._update_bar()
        finally:
            self._arranging = False

    def _show_focus(self) -> None:
        for row in self._rows.values():
            row.update_actions()
        self.viewport().update()

    def _hold_place(self) -> None:
        self._following = False
        self.arrange()

    def _seek(self) -> None:
        assert self._hit
        self._following, self._top = False, self.message_ids.index(self._hit.message_id)
        self._measure(self._top)
        # A long reply arrives over several frames, and the match may be in the last.
        self._is_seeking = self._rows[self._top].text.is_filling
        down = 0 if self._is_seeking else self._mark(self._top)
        self._offset = down - self.viewport().height() // 3

    def _mark(self, index: int) -> int:
        hit = self._hit or Hit("", 0)
        is_current = hit.message_id == self.message_ids[index]
        return self._rows[index].mark(hit.words, hit.occurrence if is_current else None)

    def _settle(self) -> None:
        while self._offset < 0 and self._top > 0:
            self._top -= 1
            self._offset += self._measure(self._top)
        while self._top < len(self.message_ids) - 1 and self._offset >= self._measure(self._top):
            self._offset -= self._heights[self._top]
            self._top += 1
        self._offset = max(0, self._offset)

    def _place_rows(self) -> int:
        """Returns where the chat ends, or anything below the view if it ends out of sight."""
        left = (self.width() - self._column_width()) // 2
        index, y = self._top, -self._offset
        while index < len(self.message_ids) and y <= self.viewport().height():
            height = self._measure(index)
            self._rows[index].move(left, y)
            index, y = index + 1, y + height
        self._discard_rows(keep=range(self._top - _ROWS_KEPT_AROUND, index + _ROWS_KEPT_AROUND))
        for other, row in self._rows.items():
            if other < self._top:
                row.move(left, -self._offset - sum(self._heights[other : self._top]))
            elif other >= index:
                row.move(left, y + sum(self._heights[index:other]))
        return y

    def _measure(self, index: int) -> int:
        if index not in self._rows:
            row = self._rows[index] = self._make_row(self.message_ids[index])
            row.setParent(self.viewport())
            row.unfolded.connect(self._hold_place)
            row.grew.connect(self.arrange)
            # Sized first, so that its text is laid out once.
            row.fit(self._column_width())
            row.show()
            if self._hit:
                self._mark(index)
        if index not in self._measured:
            self._measured.add(index)
            self._heights[index] = self._rows[index].fit(self._column_width())
        return self._heights[index]

    def _discard_rows(self, keep: range) -> None:
        for index in [index for index in self._rows if index not in keep]:
            row = self._rows.pop(index)
            self._measured.discard(index)
            if row.holds(self.window().focusWidget()):
                self.setFocus()
            row.hide()
            row.deleteLater()

    def _column_width(self) -> int:
        # Coming back from behind the viewer, it has no width for a moment.
        return min(COLUMN_WIDTH, max(self.width() - 2 * GUTTER, _NARROWEST))

    def _update_bar(self) -> None:
        bar = self.verticalScrollBar()
        self._bar_value = sum(self._heights[: self._top]) + self._offset
        bar.setRange(0, max(0, sum(self._heights) - self.viewport().height()))
        bar.setPageStep(self.viewport().height())
        bar.setValue(self._bar_value)
        bar.setEnabled(bar.maximum() > 0)
        self._to_end.setVisible(not self._following)
