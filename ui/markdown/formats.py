"""The type and spacing of each kind of line."""

from PySide6.QtCore import Qt
from PySide6.QtGui import (
    QFont,
    QTextBlockFormat,
    QTextCharFormat,
    QTextFormat,
    QTextLength,
    QTextOption,
    QTextTableCellFormat,
    QTextTableFormat,
)

from ui.markdown.lines import (
    CodeEnd,
    CodeLine,
    CodeStart,
    Line,
    Prose,
    Rule,
    Span,
    TableRow,
    is_right_to_left,
)
from ui.theme import MONOSPACE, colour

INDENT = 26
LINE_HEIGHT = 23
BLOCK_GAP = 12
CODE_PADDING = 16
CODE_HEADER_HEIGHT = 36

_HEADING_SIZES = {1: 22, 2: 19, 3: 17}
_ALIGNMENTS = {"center": Qt.AlignmentFlag.AlignHCenter, "right": Qt.AlignmentFlag.AlignRight}


def spaced_block(line_height: int = LINE_HEIGHT) -> QTextBlockFormat:
    block = QTextBlockFormat()
    block.setLineHeight(line_height, QTextBlockFormat.LineHeightTypes.MinimumHeight.value)
    return block


def block_format(line: Line, *, is_first: bool) -> QTextBlockFormat:
    heights = {CodeStart: CODE_HEADER_HEIGHT, CodeLine: 20, CodeEnd: 12, Rule: 12}
    block = spaced_block(heights.get(type(line), LINE_HEIGHT))
    indent = INDENT * len(line.nesting)
    (block.setRightMargin if is_right_to_left(line) else block.setLeftMargin)(indent)
    block.setTopMargin(0 if is_first else _gap_above(line))
    if isinstance(line, CodeLine):
        block.setLeftMargin(block.leftMargin() + CODE_PADDING)
        block.setRightMargin(CODE_PADDING)
        block.setLayoutDirection(Qt.LayoutDirection.LeftToRight)
    elif isinstance(line, Prose) and line.is_centred:
        block.setAlignment(Qt.AlignmentFlag.AlignHCenter)
    elif isinstance(line, Prose) and line.marker:
        hang = max(INDENT - 4, 9 * len(line.marker))
        block.setTextIndent(-min(hang, indent))
        tabs = QTextOption.TabType
        edge = tabs.RightTab if is_right_to_left(line) else tabs.LeftTab
        block.setTabPositions([QTextOption.Tab(hang, edge)])
    return block


def base_format(line: Line, tint: str) -> QTextCharFormat:
    style = QTextCharFormat()
    style.setForeground(colour("muted" if "quote" in line.nesting else tint))
    match line:
        case Prose(heading=level) if level:
            style.setFontWeight(QFont.Weight.DemiBold)
            _resize(style, _HEADING_SIZES.get(level, 15))
        case TableRow():
            style.setFontWeight(QFont.Weight.DemiBold if line.is_header else QFont.Weight.Normal)
            _resize(style, 14)
        case CodeLine():
            _monospace(style)
        case CodeEnd() | Rule():
            _resize(style, 6)
    return style


def span_format(span: Span, base: QTextCharFormat) -> QTextCharFormat:
    style = QTextCharFormat(base)
    if "strong" in span.styles:
        style.setFontWeight(QFont.Weight.DemiBold)
    if "em" in span.styles:
        style.setFontItalic(True)
    if "s" in span.styles:
        style.setFontStrikeOut(True)
    if "code" in span.styles or span.is_formula:
        _monospace(style)
        style.setBackground(colour("quiet"))
    if span.colour:
        style.setForeground(colour(span.colour))
    if span.link:
        style.setAnchor(True)
        style.setAnchorHref(span.link)
        style.setFontUnderline(True)
        style.setForeground(colour("accent"))
    return style


def table_format(header: TableRow) -> QTextTableFormat:
    table = QTextTableFormat()
    table.setBorder(0)
    table.setBorderCollapse(True)
    table.setCellSpacing(0)
    table.setTopMargin(8)
    table.setBottomMargin(16)
    table.setLeftMargin(INDENT * len(header.nesting))
    table.setWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
    return table


def cell_format(row: TableRow) -> QTextTableCellFormat:
    cell = QTextTableCellFormat()
    cell.setPadding(8)
    cell.setBottomBorder(1)
    cell.setBottomBorderStyle(QTextTableFormat.BorderStyle.BorderStyle_Solid)
    cell.setBottomBorderBrush(colour("outline" if row.is_header else "border"))
    return cell


def cell_block_format(alignment: str) -> QTextBlockFormat:
    block = spaced_block(19)
    block.setAlignment(_ALIGNMENTS.get(alignment, Qt.AlignmentFlag.AlignLeft))
    return block


def _gap_above(line: Line) -> int:
    match line:
        case CodeLine() | CodeEnd():
            return 0
        case Prose(heading=level) if level:
            return 20
        case Prose(marker=marker) if marker:
            return 5
    return BLOCK_GAP


def _monospace(style: QTextCharFormat) -> None:
    style.setFontFamilies(MONOSPACE)
    style.setFontStyleHint(QFont.StyleHint.Monospace)
    _resize(style, 13)


def _resize(style: QTextCharFormat, pixels: int) -> None:
    style.setProperty(QTextFormat.Property.FontPixelSize, pixels)
