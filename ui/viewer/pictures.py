"""A result's images, each scaled down to the panel's width."""

from collections.abc import Sequence

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QScrollArea, QSizePolicy, QWidget

from ui.viewer.result import Picture
from ui.widgets.boxes import STRETCH, column, frame
from ui.widgets.text import Label


class _Scaled(QWidget):
    def __init__(self, image: QImage) -> None:
        super().__init__()
        self._image = self._drawn = image
        self.setAccessibleName("Image")
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)

    def heightForWidth(self, width: int) -> int:
        return self._fitted(width).height()

    def paintEvent(self, event: QPaintEvent) -> None:
        size = self._fitted(self.width())
        if (pixels := size * self.devicePixelRatio()) != self._drawn.size():
            smoothly = Qt.TransformationMode.SmoothTransformation
            self._drawn = self._image.scaled(pixels, mode=smoothly)
        with QPainter(self) as painter:
            painter.drawImage(QRect(0, 0, size.width(), size.height()), self._drawn)

    def _fitted(self, width: int) -> QSize:
        size = self._image.size()
        return size.scaled(size.boundedTo(QSize(width, 8000)), Qt.AspectRatioMode.KeepAspectRatio)


class Pictures(QScrollArea):
    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setAccessibleName("Images")

    def show_pictures(self, pictures: Sequence[Picture], unreadable: int) -> None:
        items: list[QWidget] = []
        for picture in pictures:
            size = f"{picture.image.width():,} × {picture.image.height():,}"
            items += [_Scaled(picture.image), Label(f"{picture.suffix.upper()} · {size}", "small")]
        if unreadable:
            words = "An image is damaged, too large, or not PNG, JPEG, GIF or WebP."
            items.append(Label(words, "muted", wrap=True))
        self.setWidget(content := frame("", column(*items, STRETCH)))
        content.setAutoFillBackground(False)
