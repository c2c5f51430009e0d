"""Shows text as text. Left alone, Qt reads HTML in labels and tooltips, and `&` in menus."""

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QWidget

from ui.icons import ICON_SIZE, pixmap


def tooltip(text: str) -> str:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f'<p style="white-space: pre-wrap">{escaped}</p>' if text else ""


def caption(text: str) -> str:
    """For a button or a menu item."""
    return text.replace("&", "&&").replace("\t", " ")


def window_title(text: str) -> str:
    """Qt takes a lone `[*]` for the place of its "modified" mark, and drops it."""
    return text.replace("[*]", "[*][*]")


class Label(QLabel):
    def __init__(self, text: str = "", look: str = "", *, wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("look", look)
        self.setWordWrap(wrap)
        self.setText(text)
        if wrap:
            # A long path has no place to break, and would otherwise widen the window.
            self.setMinimumWidth(1)


class ElidedLabel(Label):
    """One line that gives way when there is little room."""

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        shown, area = self.text(), self.contentsRect()
        if self.sizeHint().width() > self.width():
            shown = self.fontMetrics().elidedText(shown, Qt.TextElideMode.ElideRight, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), shown)


class IconLabel(QLabel):
    def __init__(self, name: str, tint: str, size: int = ICON_SIZE) -> None:
        super().__init__()
        self.setFixedSize(size, size)
        self.show_icon(name, tint)

    def show_icon(self, name: str, tint: str) -> None:
        self._icon = (name, tint, self.width())
        self.setPixmap(pixmap(*self._icon))

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self.setPixmap(pixmap(*self._icon))
        super().changeEvent(event)


def announce(widget: QWidget, text: str) -> None:
    """Has a screen reader say something, without moving the focus."""
    # Importing these has PySide build their many enums.
    from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent

    QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(widget, text))
