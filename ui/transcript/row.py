"""What every message's widget has: a height for a width, and actions that show on demand."""

from PySide6.QtCore import QEvent, QPoint, Signal
from PySide6.QtGui import QEnterEvent, QFocusEvent
from PySide6.QtWidgets import QGraphicsOpacityEffect, QWidget

from ui.widgets.boxes import column, row
from ui.widgets.text_view import TextView


class Actions(QWidget):
    """Transparent rather than hidden, so that Tab reaches them and the row keeps its height."""

    def __init__(self, *widgets: QWidget) -> None:
        super().__init__()
        self._veil = QGraphicsOpacityEffect(self, opacity=0)
        self.setGraphicsEffect(self._veil)
        self.setLayout(row(*widgets, gap=2))

    def reveal(self, wanted: bool) -> None:
        self._veil.setEnabled(not wanted)


class Row(QWidget):
    version_chosen = Signal(object)
    edit_requested = Signal(object)
    unfolded = Signal()
    grew = Signal()

    def __init__(self, text: TextView, actions: Actions, *, is_last: bool) -> None:
        super().__init__()
        self.text = text
        self.setAccessibleName(text.accessibleName())
        self._actions = actions
        self.is_last = is_last
        self._column = column(gap=8, margins=(0, 8, 0, 8))
        self.setLayout(self._column)
        actions.reveal(is_last)

    def fit(self, width: int) -> int:
        self._wrap_text(width)
        layout = self._column
        # Nested layouts keep their old sizes until this.
        layout.activate()
        wraps = layout.hasHeightForWidth()
        height = layout.heightForWidth(width) if wraps else layout.sizeHint().height()
        self.setFixedSize(width, height)
        return height

    def mark(self, words: str, current: int | None) -> int:
        """Highlights the matches, and returns how far down the current one is."""
        top = self.text.mark(words, current)
        return 0 if top is None else self.text.mapTo(self, QPoint(0, top)).y()

    def holds(self, widget: QWidget | None) -> bool:
        return widget is not None and self.isAncestorOf(widget)

    def update_actions(self) -> None:
        has_focus = self.holds(self.window().focusWidget())
        self._actions.reveal(self.is_last or has_focus or self.underMouse())

    def focusInEvent(self, event: QFocusEvent) -> None:
        self.setAccessibleDescription(self.text.toPlainText())

    def enterEvent(self, event: QEnterEvent) -> None:
        self.update_actions()

    def leaveEvent(self, event: QEvent) -> None:
        self.update_actions()

    def _wrap_text(self, width: int) -> None:
        raise NotImplementedError
