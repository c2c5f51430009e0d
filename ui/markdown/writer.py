"""Keeps a text document equal to a list of lines, rewriting only from the first change."""

from bisect import bisect_right
from collections.abc import Sequence

from PySide6.QtGui import QTextBlockFormat, QTextCharFormat, QTextCursor, QTextDocument

from ui.markdown import formats
from ui.markdown.lines import (
    TASK_MARKERS,
    CodeEnd,
    CodeLine,
    Line,
    Prose,
    Rule,
    Span,
    Spans,
    TableRow,
)
from ui.markdown.pictures import insert_picture
from ui.markdown.tables import TableWriter


class DocumentWriter:
    """Takes every position from Qt, which counts UTF-16 units where Python counts characters."""

    def __init__(self, document: QTextDocument, tint: str) -> None:
        self.lines: list[Line] = []
        self.starts: list[int] = []
        self._document = document
        self._tint = tint
        self._tables = TableWriter()

    def update(self, lines: Sequence[Line], unchanged: int) -> int:
        """Returns the index of the first line that it rewrote."""
        shared = min(len(lines), len(self.lines))
        first = next((i for i in range(unchanged, shared) if lines[i] != self.lines[i]), shared)
        cursor = QTextCursor(self._document)
        cursor.beginEditBlock()
        self._truncate(first)
        for line in lines[first:]:
            self._append(line)
        cursor.endEditBlock()
        return first

    def index_at(self, position: int) -> int:
        return max(0, bisect_right(self.starts, position) - 1)

    def _truncate(self, count: int) -> None:
        if count == len(self.lines):
            return
        cursor = QTextCursor(self._document)
        self._tables.forget_from(count)
        if count and isinstance(self.lines[count - 1], TableRow):
            cursor.setPosition(self._tables.cut_last_at(count))
        else:
            # One step back also takes the break, or the table's edge, that began the line.
            cursor.setPosition(max(0, self.starts[count] - 1))
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        del self.lines[count:], self.starts[count:]
        if not self.lines or isinstance(last := self.lines[-1], TableRow):
            cursor.setBlockFormat(QTextBlockFormat())
            cursor.setBlockCharFormat(QTextCharFormat())
        elif cursor.atBlockStart():
            # An empty block takes on the format of what was removed after it.
            cursor.setBlockFormat(formats.block_format(last, is_first=count == 1))
            cursor.setBlockCharFormat(formats.base_format(last, self._tint))

    def _append(self, line: Line) -> None:
        cursor = QTextCursor(self._document)
        cursor.movePosition(QTextCursor.MoveOperation.End)
        base = formats.base_format(line, self._tint)
        if isinstance(line, TableRow):
            start = self._append_row(cursor, line, base)
        else:
            start = self._append_block(cursor, line, base)
        self.lines.append(line)
        self.starts.append(start)

    def _append_block(self, cursor: QTextCursor, line: Line, base: QTextCharFormat) -> int:
        previous = self.lines[-1] if self.lines else None
        block = formats.block_format(line, is_first=previous is None)
        # A document begins with an empty block, and another follows every table.
        if previous is None or isinstance(previous, TableRow):
            cursor.setBlockFormat(block)
            cursor.setBlockCharFormat(base)
        else:
            cursor.insertBlock(block, base)
        start = cursor.position()
        if isinstance(line, Prose) and line.marker in TASK_MARKERS.values():
            insert_picture(cursor, line.marker, base)
            cursor.insertText("\t", base)
        elif isinstance(line, Prose) and line.marker:
            _insert(cursor, (Span(f"{line.marker}\t", colour="muted"),), base)
        if isinstance(line, Prose | CodeLine):
            _insert(cursor, line.spans, base)
        elif isinstance(line, CodeEnd | Rule) or isinstance(previous, TableRow):
            # Qt gives no height to an empty block next to a table.
            cursor.insertText(" ", base)
        return start

    def _append_row(self, cursor: QTextCursor, row: TableRow, base: QTextCharFormat) -> int:
        cells = self._tables.append(cursor, len(self.lines), row)
        for cell, spans, alignment in zip(cells, row.cells, row.alignments, strict=True):
            cell.setFormat(formats.cell_format(row))
            inside = cell.firstCursorPosition()
            inside.setBlockFormat(formats.cell_block_format(alignment))
            _insert(inside, spans, base)
        return cells[0].firstPosition()


def _insert(cursor: QTextCursor, spans: Spans, base: QTextCharFormat) -> None:
    for span in spans:
        if not (span.is_formula and insert_picture(cursor, span.text, base)):
            cursor.insertText(span.text, formats.span_format(span, base))
