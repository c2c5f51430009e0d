"""The rows and lists that the Models page is made of."""

from collections.abc import Callable, Iterable
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QFrame, QLineEdit, QWidget

from ui.icons import icon
from ui.widgets.boxes import STRETCH, column, frame, row
from ui.widgets.buttons import Button
from ui.widgets.text import Label

MARGINS = (16, 12, 12, 12)

_ROWS_AT_ONCE = 4
_ROWS_PER_PAGE = 40

MakeRow = Callable[[], QWidget]


def joined(*facts: str) -> str:
    return " · ".join(filter(None, facts))


def labelled_row(title: str, explanation: str, *controls: QWidget) -> QFrame:
    words = column(Label(title, "strong"), Label(explanation, "muted", wrap=True), gap=2)
    layout = row(words, 8, *controls, margins=MARGINS)
    layout.setStretch(0, 1)
    return frame("", layout)


def action(text: str, subject: str, act: Callable[[], object], look: str = "plain") -> Button:
    """Among many buttons with one text, a screen reader needs to hear what each is for."""
    button = Button(text, look)
    button.setAccessibleName(f"{text} {subject}".strip())
    button.clicked.connect(lambda: act())
    return button


def search_field(purpose: str, placeholder: str) -> QLineEdit:
    field = QLineEdit(placeholderText=placeholder)
    field.setAccessibleName(purpose)
    field.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition).setText(purpose)
    return field


class Slot(QWidget):
    """A place for one widget, which is replaced whole when what it shows has changed."""

    def __init__(self) -> None:
        super().__init__()
        self._column = column()
        self._content: QWidget | None = None
        self.setLayout(self._column)
        self.hide()

    def put(self, content: QWidget | None) -> None:
        # A list that grew again from nothing would throw the reader back to its top.
        is_growing = isinstance(content, LongCard) and content.is_growing
        self.setMinimumHeight(self.height() if is_growing and self._content else 0)
        if isinstance(content, LongCard):
            content.grown.connect(self._release_height)
        if self._content:
            self._content.hide()
            self._content.deleteLater()
        self._content = content
        if content:
            self._column.addWidget(content)
        self.setVisible(content is not None)

    def _release_height(self) -> None:
        self.setMinimumHeight(0)


class LongCard(QFrame):
    """Makes a few rows between two frames, and more pages only when they are asked for."""

    grown = Signal()

    def __init__(self, makers: Iterable[MakeRow]) -> None:
        super().__init__()
        self.setProperty("look", "card")
        self._column = column(gap=0)
        self.setLayout(column(self._column, STRETCH, gap=0))
        self._makers = list(makers)
        self._made, self._wanted = 0, _ROWS_PER_PAGE
        self._add_some()

    @property
    def is_growing(self) -> bool:
        return self._made < min(self._wanted, len(self._makers))

    def _add_some(self) -> None:
        end = min(self._made + _ROWS_AT_ONCE, self._wanted)
        for make in self._makers[self._made : end]:
            if self._made:
                self._column.addWidget(frame("divider"))
            self._column.addWidget(make())
            self._made += 1
        left = len(self._makers) - self._made
        if self.is_growing:
            QTimer.singleShot(1, self, self._add_some)
            return
        self.grown.emit()
        if left:
            more = Button(f"Show more ({left:,} left)", "row")
            more.clicked.connect(partial(self._add_page, more))
            self._column.addWidget(more)

    def _add_page(self, button: Button) -> None:
        button.hide()
        self._wanted += _ROWS_PER_PAGE
        self._add_some()
