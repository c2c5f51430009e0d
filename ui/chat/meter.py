"""How much of the model's context the chat takes up."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from engine.protocol import PromptSize
from ui.theme import colour
from ui.widgets.boxes import row
from ui.widgets.text import ElidedLabel

_NEARLY_FULL = 0.9


class ContextMeter(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._share = 0.0
        self.label = ElidedLabel(look="small")
        self.setLayout(row(self.label, margins=(24, 0, 0, 0)))
        self.setAccessibleName("Context used")
        self.setToolTip("When the context is full, the model no longer sees the oldest turns.")
        self.hide()

    def show_size(self, size: PromptSize, context_length: int) -> None:
        self._share = min(1.0, size.tokens / context_length)
        text = f"{size.tokens:,} of {context_length:,} tokens"
        if size.tokens >= context_length:
            text = f"Too long: {text}"
        elif size.dropped_messages:
            text += f", {size.dropped_messages:,} oldest left out"
        self.label.setText(text)
        self.setAccessibleDescription(text)
        self.show()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        ring = QRectF(2, self.height() / 2 - 7, 14, 14)
        tint = colour("danger" if self._share >= _NEARLY_FULL else "accent")
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(colour("border"), 2.5))
            painter.drawEllipse(ring)
            painter.setPen(QPen(tint, 2.5, c=Qt.PenCapStyle.RoundCap))
            painter.drawArc(ring, 90 * 16, -round(self._share * 360 * 16))
