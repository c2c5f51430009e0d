"""Formulas and task boxes, drawn here and placed in the text as images."""

import math
import re
from functools import lru_cache

from PySide6.QtCore import QRectF, Qt, QUrl
from PySide6.QtGui import (
    QGuiApplication,
    QImage,
    QPainter,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextImageFormat,
    QTextLength,
)
from PySide6.QtSvg import QSvgRenderer

from ui.icons import pixmap
from ui.markdown.formula_syntax import is_display, latex_of
from ui.markdown.lines import TASK_MARKERS

_SOURCE = QTextFormat.Property.UserProperty + 1
_OBJECT = "\ufffc"
# Qt puts the middle of an image this far above the baseline.
_MIDDLE = 2
_MAX_PIXELS = 4000
_TASK_ICONS = {
    TASK_MARKERS[False]: ("task-open", "muted"),
    TASK_MARKERS[True]: ("task-done", "accent"),
}


def insert_picture(cursor: QTextCursor, source: str, style: QTextCharFormat) -> bool:
    """Inserts nothing for a formula that cannot be typeset."""
    rgb = style.foreground().color().name()
    if source in _TASK_ICONS:
        image: QImage | None = pixmap(*_TASK_ICONS[source]).toImage()
    else:
        image = _typeset(source, rgb, max(s.devicePixelRatio() for s in QGuiApplication.screens()))
    if image is None:
        return False
    name = f"picture:{hash((source, rgb))}"
    cursor.document().addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), image)
    picture = QTextImageFormat()
    picture.setName(name)
    picture.setWidth(image.deviceIndependentSize().width())
    picture.setMaximumWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
    picture.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
    picture.setProperty(_SOURCE, source)
    cursor.insertImage(picture)
    return True


def with_sources(text: str, selection: QTextCursor) -> str:
    """The selected text, with each picture spelled as it was written."""
    found = QTextCursor(selection)
    found.setPosition(selection.selectionStart())

    def source(_: re.Match[str]) -> str:
        nonlocal found
        found = selection.document().find(_OBJECT, found)
        return str(found.charFormat().property(_SOURCE) or _OBJECT)

    return re.sub(_OBJECT, source, text)


@lru_cache(maxsize=256)
def _typeset(source: str, rgb: str, scale: float) -> QImage | None:
    # Slow to import, and most chats have no formula.
    from ziamath.config import config
    from ziamath.zmath import Latex

    # Qt reads no SVG 2.
    config.svg2 = False
    # The library would number the rows of these, and print a row's extra spacing as text.
    latex = re.sub(r"\{(aligned|align)\}", "{align*}", latex_of(source))
    latex = re.sub(r"(?<=\\\\)\[-?[\d.]+\s*[a-z]{2}\]", "", latex)
    try:
        svg = Latex(latex, size=17, color=rgb, inline=not is_display(source)).svg()
    except Exception:  # Models write any kind of LaTeX, and the library fails in many ways.
        return None
    renderer = QSvgRenderer(svg.encode())
    box = renderer.viewBoxF()
    half = math.ceil(max(-box.top() - _MIDDLE, box.bottom() + _MIDDLE))
    if not (0 < box.width() < _MAX_PIXELS and 0 < half < _MAX_PIXELS):
        return None
    size = math.ceil(math.ceil(box.width()) * scale), math.ceil(2 * half * scale)
    image = QImage(*size, QImage.Format.Format_ARGB32_Premultiplied)
    image.setDevicePixelRatio(scale)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        renderer.render(painter, QRectF(0, half + _MIDDLE + box.top(), box.width(), box.height()))
    return image
