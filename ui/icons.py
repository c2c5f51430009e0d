"""The line icons, in the theme's colours."""

from functools import cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from resources import RESOURCES
from ui.theme import colour

ICON_SIZE = 18


def icon(name: str, tint: str = "muted", disabled_tint: str = "outline") -> QIcon:
    drawn = QIcon(pixmap(name, tint))
    drawn.addPixmap(pixmap(name, disabled_tint), QIcon.Mode.Disabled)
    return drawn


def pixmap(name: str, tint: str, size: int = ICON_SIZE) -> QPixmap:
    scale = max(screen.devicePixelRatio() for screen in QGuiApplication.screens())
    return _render(name, colour(tint).name(), size, scale)


@cache
def _render(name: str, rgb: str, size: int, scale: float) -> QPixmap:
    source = (RESOURCES / "icons" / f"{name}.svg").read_bytes()
    image = QPixmap(round(size * scale), round(size * scale))
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        QSvgRenderer(source.replace(b"currentColor", rgb.encode())).render(painter)
    image.setDevicePixelRatio(scale)
    return image
