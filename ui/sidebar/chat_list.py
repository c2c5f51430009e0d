"""The chats and their folders, each with a menu."""

from collections.abc import Container, Sequence
from itertools import islice

from PySide6.QtCore import QPoint, QPointF, QRect, Qt, Signal
from PySide6.QtGui import QContextMenuEvent, QKeyEvent, QKeySequence, QMouseEvent, QPainter

from app.chats.chat import Chat
from ui.icons import ICON_SIZE, pixmap
from ui.painted_list import PaintedList, draw_text
from ui.sidebar.entries import Entry, Folder, Heading, entries
from ui.theme import colour
from ui.widgets.text import tooltip

_MENU_WIDTH = 32
_INDENT = 26
# More are added as the list is scrolled, so thousands of chats slow neither start-up nor a send.
_ROWS_AT_A_TIME = 100


class ChatList(PaintedList[Entry]):
    opened = Signal(int)
    menu_requested = Signal(object, QPoint)
    delete_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__("Chats", 36)
        self.open_folders: set[str] = set()
        self.all_chats: Sequence[Chat] = ()
        self._open_id: int | None = None
        self._replying: Container[int] = ()
        self._row_limit = _ROWS_AT_A_TIME
        self.verticalScrollBar().valueChanged.connect(
            self._extend_at_end, Qt.ConnectionType.QueuedConnection
        )

    def show_chats(self, chats: Sequence[Chat]) -> None:
        self.all_chats = chats
        place, row, current = self.verticalScrollBar().value(), self.currentRow(), self._key()
        self.show_values(list(islice(entries(chats, self.open_folders), self._row_limit)))
        choosable = []
        for index, entry in enumerate(self.values):
            if isinstance(entry, Heading):
                self.item(index).setFlags(Qt.ItemFlag.NoItemFlags)
            else:
                self.item(index).setToolTip(tooltip(entry.title))
                choosable.append(index)
        if current and choosable:
            # The keyboard stays on its chat, or on the nearest when that has gone.
            self.setCurrentRow(
                min(choosable, key=lambda i: (self._key(i) != current, abs(i - row)))
            )
        self.doItemsLayout()
        self.verticalScrollBar().setValue(place)

    def mark(self, open_id: int | None, replying: Container[int]) -> None:
        self._open_id, self._replying = open_id, replying
        self.viewport().update()

    def is_marked(self, value: Entry) -> bool:
        return isinstance(value, Chat) and value.id == self._open_id

    def choose(self, value: Entry) -> None:
        if isinstance(value, Chat):
            self.opened.emit(value.id)
        elif isinstance(value, Folder):
            self.open_folders ^= {value.title}
            self.show_chats(self.all_chats)

    def draw(self, painter: QPainter, area: QRect, value: Entry, is_hovered: bool) -> None:
        if isinstance(value, Heading):
            draw_text(
                painter, area.adjusted(0, 9, 0, 0), value.title, "muted", small=True, bold=True
            )
            return
        middle = area.toRectF().center().y()
        is_replying = isinstance(value, Chat) and value.id in self._replying
        if is_hovered:
            corner = QPointF(area.right() - ICON_SIZE, middle - ICON_SIZE / 2)
            painter.drawPixmap(corner, pixmap("more", "text"))
        elif is_replying:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour("accent"))
            painter.drawEllipse(QPointF(area.right() - ICON_SIZE / 2, middle), 4, 4)
        elif isinstance(value, Folder):
            draw_text(painter, area, f"{value.count:,}", "muted", small=True, at_right=True)
        if isinstance(value, Folder):
            mark = pixmap("chevron-down" if value.is_open else "folder", "muted")
            painter.drawPixmap(QPointF(area.left(), middle - ICON_SIZE / 2), mark)
        is_indented = isinstance(value, Folder) or (value.folder and not value.is_pinned)
        has_mark = is_hovered or is_replying or isinstance(value, Folder)
        words = area.adjusted(_INDENT if is_indented else 0, 0, -24 if has_mark else 0, 0)
        draw_text(painter, words, value.title)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        if point.x() < self.viewport().width() - _MENU_WIDTH:
            super().mousePressEvent(event)
        elif event.button() == Qt.MouseButton.LeftButton:
            self._request_menu(point)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        by_key = event.reason() == QContextMenuEvent.Reason.Keyboard
        self._request_menu(self.visualRect(self.currentIndex()).center() if by_key else event.pos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        value = self.current_value()
        if isinstance(value, Chat) and event.matches(QKeySequence.StandardKey.Delete):
            self.delete_requested.emit(value)
        else:
            super().keyPressEvent(event)

    def _request_menu(self, point: QPoint) -> None:
        row = self.indexAt(point).row()
        if row >= 0 and not isinstance(self.values[row], Heading):
            self.menu_requested.emit(self.values[row], self.viewport().mapToGlobal(point))

    def _key(self, row: int | None = None) -> int | str | None:
        entry = self.current_value() if row is None else self.values[row]
        return entry.id if isinstance(entry, Chat) else entry.title if entry else None

    def _extend_at_end(self) -> None:
        bar = self.verticalScrollBar()
        if self.count() == self._row_limit and bar.value() >= bar.maximum() - bar.pageStep():
            self._row_limit *= 2
            self.show_chats(self.all_chats)
