"""The small painted marks of a model: its tile and its badges."""

from collections.abc import Iterable
from dataclasses import dataclass

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from engine.checkpoint.identity import Capability
from ui.theme import colour
from ui.widgets.text import tooltip

# Fill and ink.
_TONES = {
    "plain": ("hover", "text"),
    "good": ("selection", "text"),
    "bad": ("danger_quiet", "danger"),
}
_HEIGHT, _PADDING, _GAP = 20, 8, 4


@dataclass(frozen=True)
class Badge:
    text: str
    meaning: str
    tone: str = "plain"


_CAPABILITIES = {
    Capability.REASONING: Badge("Reasoning", "can think before it answers"),
    Capability.TOOL_USE: Badge("Tools", "can call tools"),
    Capability.CODE: Badge("Code", "made for programming"),
    Capability.VISION: Badge("Vision", "can see images, though Dunnock gives it only text"),
    Capability.MTP: Badge("MTP", "has a layer that guesses tokens ahead"),
}
FITS = {
    "fits": Badge("Fits", "leaves memory for other programs", "good"),
    "tight": Badge("Tight fit", "needs nearly all the memory, so close other programs"),
    "disk": Badge("Runs from disk", "reads its experts from the disk, which is slow"),
    "too large": Badge("Too large", "needs more memory than this computer has", "bad"),
}


def capability_badges(capabilities: int) -> list[Badge]:
    return [badge for bit, badge in _CAPABILITIES.items() if capabilities & bit]


class Badges(QWidget):
    """Leaves out those for which there is no room."""

    def __init__(self, badges: Iterable[Badge]) -> None:
        super().__init__()
        self._badges = list(badges)
        # It takes whatever room the title beside it leaves.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setAccessibleName(", ".join(badge.text for badge in self._badges))
        self.setToolTip(tooltip("\n".join(f"{b.text}: {b.meaning}." for b in self._badges)))

    def sizeHint(self) -> QSize:
        return QSize(0, _HEIGHT if self._badges else 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        left = 0
        with QPainter(self) as painter:
            for badge in self._badges:
                area = QRectF(left, 0, self._width(badge), _HEIGHT)
                if area.right() > self.width():
                    break
                _draw(painter, area, _HEIGHT / 2, badge.text, _font(self, 11), badge.tone)
                left += self._width(badge) + _GAP

    def _width(self, badge: Badge) -> int:
        return QFontMetrics(_font(self, 11)).horizontalAdvance(badge.text) + 2 * _PADDING


class Tile(QWidget):
    def __init__(self, title: str, *, is_lit: bool = False, size: int = 40) -> None:
        super().__init__()
        self._letter = next((letter for letter in title if letter.isalnum()), "?").upper()
        self._tone = "good" if is_lit else "plain"
        self.setFixedSize(size, size)

    def paintEvent(self, event: QPaintEvent) -> None:
        size = self.width()
        with QPainter(self) as painter:
            font = _font(self, size * 2 // 5)
            _draw(painter, QRectF(self.rect()), size / 4, self._letter, font, self._tone)


def _font(widget: QWidget, size: int) -> QFont:
    font = widget.font()
    font.setPixelSize(size)
    font.setWeight(QFont.Weight.DemiBold if size > 12 else QFont.Weight.Medium)
    return font


def _draw(
    painter: QPainter, area: QRectF, radius: float, text: str, font: QFont, tone: str
) -> None:
    fill, ink = _TONES[tone]
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour(fill))
    painter.drawRoundedRect(area, radius, radius)
    painter.setFont(font)
    painter.setPen(colour(ink))
    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, text)
