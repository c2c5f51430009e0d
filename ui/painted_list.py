"""A list whose rows are drawn by hand, in the look that the sidebar and the palette share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from PySide6.QtCore import QEvent, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QFont, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QListWidget

from ui.theme import colour
from ui.widgets.boxes import use_own_viewport


class Titled(Protocol):
    @property
    def title(self) -> str: ...


Value = TypeVar("Value", bound=Titled)


class PaintedList(QListWidget, Generic[Value]):
    """A click or Enter chooses a row. It has no delegate, whose classes are slow to load."""

    def __init__(self, purpose: str, row_height: int) -> None:
        super().__init__()
        use_own_viewport(self)
        self.values: list[Value] = []
        self.row_height = row_height
        self.setAccessibleName(purpose)
        self._hovered_row = -1
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    @abstractmethod
    def choose(self, value: Value) -> None: ...

    @abstractmethod
    def draw(self, painter: QPainter, area: QRect, value: Value, is_hovered: bool) -> None: ...

    def is_marked(self, value: Value) -> bool:
        return value is self.current_value()

    def show_values(self, values: Sequence[Value]) -> None:
        self.clear()
        self.values = list(values)
        self.addItems([value.title for value in values])
        if values:
            # The list takes every row's size from its last.
            self.item(len(values) - 1).setSizeHint(QSize(0, self.row_height))

    def current_value(self) -> Value | None:
        return self.values[self.currentRow()] if self.currentRow() >= 0 else None

    def paintEvent(self, event: QPaintEvent) -> None:
        first = max(0, self.indexAt(QPoint(0, 0)).row())
        end = min(self.count(), first + self.viewport().height() // self.row_height + 2)
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for row in range(first, end):
                self._paint_row(painter, row)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._hover(self.indexAt(event.position().toPoint()).row())

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(-1)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = self.indexAt(event.position().toPoint())
        if index.isValid() and event.button() == Qt.MouseButton.LeftButton:
            self.setCurrentIndex(index)
            self.choose(self.values[index.row()])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if value := self.current_value():
                self.choose(value)
        else:
            super().keyPressEvent(event)

    def _hover(self, row: int) -> None:
        if row != self._hovered_row:
            self._hovered_row = row
            self.viewport().update()

    def _paint_row(self, painter: QPainter, row: int) -> None:
        value, item = self.values[row], self.item(row)
        area = self.visualItemRect(item).adjusted(1, 1, -1, -1)
        hovered = row == self._hovered_row and Qt.ItemFlag.ItemIsEnabled in item.flags()
        focused = row == self.currentRow() and self.hasFocus()
        if hovered or focused or self.is_marked(value):
            painter.setPen(colour("accent" if focused else "hover"))
            painter.setBrush(colour("hover"))
            painter.drawRoundedRect(area.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
        self.draw(painter, area.adjusted(9, 0, -8, 0), value, hovered)


def draw_text(
    painter: QPainter,
    area: QRect,
    text: str,
    tint: str = "text",
    *,
    small: bool = False,
    bold: bool = False,
    at_right: bool = False,
) -> int:
    """Returns the width that it took."""
    painter.save()
    font = painter.font()
    if small:
        font.setPixelSize(12)
    if bold:
        font.setWeight(QFont.Weight.DemiBold)
    painter.setFont(font)
    painter.setPen(colour(tint))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, area.width())
    side = Qt.AlignmentFlag.AlignRight if at_right else Qt.AlignmentFlag.AlignLeft
    painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | side, shown)
    width = painter.fontMetrics().horizontalAdvance(shown)
    painter.restore()
    return width
