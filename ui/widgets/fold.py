"""A line that unfolds to show more."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button
from ui.widgets.text_view import TextView

_INDENT = 20


class Fold(QWidget):
    """Its text is made only when it is first asked for."""

    toggled = Signal()

    def __init__(self, make_text: Callable[[], TextView]) -> None:
        super().__init__()
        self.text: TextView | None = None
        self._make_text = make_text
        self.button = Button("", "fold", "chevron-right")
        self.button.setCheckable(True)
        self.button.toggled.connect(self._unfold)
        self._column = column(row(self.button, STRETCH))
        self.setLayout(self._column)

    def set_title(self, title: str) -> None:
        self.button.setText(title)
        self.button.setAccessibleName(title)

    def wrap_at(self, width: int) -> None:
        if self.text:
            self.text.wrap_at(width - _INDENT)
            self._column.activate()

    def _unfold(self, unfolded: bool) -> None:
        self.button.show_icon("chevron-down" if unfolded else "chevron-right")
        if not self.text:
            self.text = self._make_text()
            self._column.addLayout(row(STRETCH, self.text, gap=0))
        self.text.setVisible(unfolded)
        self.toggled.emit()
