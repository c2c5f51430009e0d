"""Shows Markdown as it arrives."""

from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QEvent, QPoint, QRect, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import (
    QHelpEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QTextCursor,
)
from PySide6.QtWidgets import QToolTip

from ui.markdown.formats import BLOCK_GAP, CODE_HEADER_HEIGHT, CODE_PADDING, INDENT
from ui.markdown.lines import CodeEnd, CodeLine, CodeStart, Rule, is_right_to_left
from ui.markdown.links import open_link
from ui.markdown.pictures import with_sources
from ui.markdown.stream import MarkdownStream
from ui.markdown.writer import DocumentWriter
from ui.theme import colour
from ui.widgets.buttons import CopyButton
from ui.widgets.text import tooltip
from ui.widgets.text_view import TextView

# In characters. Most replies fit the first slice, and so appear at their full height.
_FIRST_SLICE = 4000
_SLICE = 800


@dataclass
class _CodePanel:
    first: int
    last: int
    language: str
    button: CopyButton


class MarkdownView(TextView):
    """Takes in a long first text over several frames, and emits `grew` after each but the first."""

    grew = Signal()

    def __init__(self, purpose: str = "Reply", tint: str = "text") -> None:
        super().__init__(purpose)
        self._source = ""
        self._length = 0
        self._is_complete = self._is_finished = False
        self._stream = MarkdownStream()
        self._writer = DocumentWriter(self.document(), tint)
        self._panels: list[_CodePanel] = []
        self._placed_panels = 0
        self._has_backdrop = False
        self._filler = QTimer(self, singleShot=True, interval=0)
        self._filler.timeout.connect(self._fill_more)

    @property
    def is_filling(self) -> bool:
        return self._filler.isActive()

    def extend_to(self, source: str, *, complete: bool) -> None:
        """`source` begins with all that was given before."""
        self._source, self._is_complete = source, complete
        if not self.is_filling:
            self._fill(len(source) if self._length else _FIRST_SLICE)

    def selected_text(self, plain: str) -> str:
        return with_sources(plain, self.textCursor())

    def _fill_more(self) -> None:
        self._fill(_SLICE)
        self.grew.emit()

    def _fill(self, characters: int) -> None:
        # Each slice parses the unfrozen end again, which in one endless block must not dominate.
        end = self._length + max(characters, self._stream.unfrozen_characters)
        text = self._source[self._length : end]
        self._length += len(text)
        if self._length < len(self._source):
            self._filler.start()
        if self._is_complete and not (self.is_filling or self._is_finished):
            self._is_finished = True
            self._write(self._stream.finish(text))
        elif text:
            self._write(self._stream.feed(text))

    def _write(self, unchanged: int) -> None:
        selection = self.textCursor()
        anchor, position = selection.anchor(), selection.position()
        self._track_panels(self._writer.update(self._stream.lines, unchanged))
        if (anchor, position) != (selection.anchor(), selection.position()):
            end = self.document().characterCount() - 1
            selection.setPosition(min(anchor, end))
            selection.setPosition(min(position, end), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(selection)

    def wrap_at(self, width: int) -> None:
        placed = self._placed_panels if width == self.width() else 0
        super().wrap_at(width)
        for panel in self._panels[placed:]:
            panel.button.move(width - 34, round(self._line_box(panel.first).top()) + 4)
        self._placed_panels = len(self._panels)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._has_backdrop and self._writer.lines:
            with QPainter(self.viewport()) as painter:
                self._paint_behind_text(painter, event.rect())
        super().paintEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        on_link = self.anchorAt(event.position().toPoint())
        shapes = Qt.CursorShape
        self.viewport().setCursor(shapes.PointingHandCursor if on_link else shapes.IBeamCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        clicked = event.button() == Qt.MouseButton.LeftButton
        if clicked and not self.textCursor().hasSelection():
            open_link(self.anchorAt(event.position().toPoint()))

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), tooltip(self.anchorAt(event.pos())), self)
            return True
        return super().viewportEvent(event)

    def _track_panels(self, first_rewritten: int) -> None:
        while self._panels and self._panels[-1].first >= first_rewritten:
            button = self._panels.pop().button
            button.hide()
            button.deleteLater()
        self._placed_panels = min(self._placed_panels, len(self._panels))
        for index, line in enumerate(self._writer.lines[first_rewritten:], first_rewritten):
            self._has_backdrop |= isinstance(line, CodeStart | Rule) or "quote" in line.nesting
            if isinstance(line, CodeStart):
                button = CopyButton("Copy code", partial(self._code, len(self._panels)))
                button.setParent(self.viewport())
                button.show()
                self._panels.append(_CodePanel(index, index, line.language, button))
            elif isinstance(line, CodeEnd):
                self._panels[-1].last = index

    def _code(self, panel_index: int) -> str:
        panel = self._panels[panel_index]
        lines = self._writer.lines[panel.first : panel.last]
        code = [line.spans for line in lines if isinstance(line, CodeLine)]
        return "\n".join("".join(span.text for span in spans) for spans in code)

    def _line_box(self, index: int) -> QRectF:
        block = self.document().findBlock(self._writer.starts[index])
        box = self.document().documentLayout().blockBoundingRect(block)
        # Qt's box leaves out the height that was added above the first row of text.
        added = max(0, block.blockFormat().lineHeight() - block.layout().lineAt(0).height())
        left = INDENT * len(self._writer.lines[index].nesting)
        return QRectF(left, box.top(), self.width() - left, box.height() + added)

    def _paint_behind_text(self, painter: QPainter, area: QRect) -> None:
        first, last = (
            self._writer.index_at(self.cursorForPosition(QPoint(0, y)).position())
            for y in (area.top() - CODE_HEADER_HEIGHT, area.bottom() + CODE_HEADER_HEIGHT)
        )
        for index in range(first, last + 1):
            self._paint_marks(painter, index)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for panel in self._panels:
            if panel.first <= last and panel.last >= first:
                self._paint_panel(painter, panel)

    def _paint_marks(self, painter: QPainter, index: int) -> None:
        line = self._writer.lines[index]
        above = self._writer.lines[index - 1].nesting if index else ()
        for depth, level in enumerate(line.nesting):
            if level == "quote":
                box = self._line_box(index)
                joins = above[: depth + 1] == line.nesting[: depth + 1]
                top = box.top() + 3 - (BLOCK_GAP + 3 if joins else 0)
                bar = QRectF(depth * INDENT + 6, top, 3, box.bottom() + 2 - top)
                if is_right_to_left(line):
                    bar.moveRight(self.width() - bar.left())
                painter.fillRect(bar, colour("border"))
        if isinstance(line, Rule):
            box = self._line_box(index)
            painter.fillRect(QRectF(box.left(), box.top() + 8, box.width(), 1), colour("border"))

    def _paint_panel(self, painter: QPainter, panel: _CodePanel) -> None:
        box = self._line_box(panel.first).united(self._line_box(panel.last))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour("quiet"))
        painter.drawRoundedRect(box.adjusted(0, 0, 0, 3), 10, 10)
        font = self.font()
        font.setPixelSize(12)
        painter.setFont(font)
        painter.setPen(colour("muted"))
        title = QRectF(box.left() + CODE_PADDING, box.top(), box.width() - 60, CODE_HEADER_HEIGHT)
        painter.drawText(title, Qt.AlignmentFlag.AlignVCenter, panel.language or "text")
