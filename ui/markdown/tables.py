"""Writes tables into a text document, a row at a time."""

from dataclasses import dataclass, field

from PySide6.QtGui import QTextCursor, QTextLength, QTextTable, QTextTableCell, QTextTableFormat

from ui.markdown import formats
from ui.markdown.lines import TableRow

# Qt lays out a whole table again for any change, so a long one is several that line up.
SECTION_ROWS = 16


@dataclass
class _Section:
    first_line: int
    table: QTextTable
    format_when_last: QTextTableFormat
    rows: list[TableRow] = field(default_factory=list)


class TableWriter:
    def __init__(self) -> None:
        # During an edit, Qt cannot find a table from a position.
        self._sections: list[_Section] = []

    def append(self, end: QTextCursor, line: int, row: TableRow) -> list[QTextTableCell]:
        """Adds an empty row, and returns its cells."""
        if row.is_header or len(self._sections[-1].rows) == SECTION_ROWS:
            style = formats.table_format(row) if row.is_header else _continue(self._sections[-1])
            self._sections.append(_Section(line, end.insertTable(1, len(row.cells), style), style))
        else:
            self._sections[-1].table.appendRows(1)
        section = self._sections[-1]
        section.rows.append(row)
        return [section.table.cellAt(len(section.rows) - 1, i) for i in range(len(row.cells))]

    def forget_from(self, line: int) -> None:
        while self._sections and self._sections[-1].first_line >= line:
            self._sections.pop()

    def cut_last_at(self, line: int) -> int:
        """Removes the last table's rows from that line on, and returns the position after it."""
        section = self._sections[-1]
        kept = line - section.first_line
        section.table.removeRows(kept, len(section.rows) - kept)
        section.table.setFormat(section.format_when_last)
        del section.rows[kept:]
        return section.table.lastPosition() + 1


def _continue(section: _Section) -> QTextTableFormat:
    """Fixes a full section's column widths, and returns the format of the next."""
    style = section.table.format()
    if section.rows[0].is_header:
        style.setColumnWidthConstraints(_column_widths(section.rows))
    joined = QTextTableFormat(style)
    joined.setBottomMargin(0)
    section.table.setFormat(joined)
    style.setTopMargin(0)
    return style


def _column_widths(rows: list[TableRow]) -> list[QTextLength]:
    columns = zip(*(row.cells for row in rows), strict=True)
    longest = [max(sum(len(span.text) for span in cell) for cell in cells) for cells in columns]
    # Short columns need room for their padding, and long ones can wrap.
    weights = [min(length, 50) + 6 for length in longest]
    return [QTextLength(QTextLength.Type.PercentageLength, 100 * w / sum(weights)) for w in weights]
