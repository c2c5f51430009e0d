"""One choice among a few, all in view."""

from collections.abc import Mapping

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QButtonGroup, QFrame, QSizePolicy

from ui.widgets.boxes import row
from ui.widgets.buttons import Button


class Segments(QFrame):
    chosen = Signal(object)

    def __init__(self, options: Mapping[str, object]) -> None:
        super().__init__()
        self.setProperty("look", "segments")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._values = list(options.values())
        self._group = QButtonGroup(self)
        for index, text in enumerate(options):
            button = Button(text, "segment")
            button.setCheckable(True)
            self._group.addButton(button, index)
        self._group.idClicked.connect(self._announce)
        self.setLayout(row(*self._group.buttons(), gap=0, margins=(2, 2, 2, 2)))

    def show_value(self, value: object) -> None:
        self._group.button(self._values.index(value)).setChecked(True)

    def _announce(self, index: int) -> None:
        self.chosen.emit(self._values[index])
