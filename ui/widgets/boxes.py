"""Layouts and frames, stated in one line each."""

from typing import TypeVar

from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QBoxLayout,
    QFrame,
    QHBoxLayout,
    QLayout,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from ui.theme import COLUMN_WIDTH

STRETCH = None
GUTTER = 24

# A number is a space of that many pixels.
Item = QWidget | QLayout | int | None
Margins = tuple[int, int, int, int]
Box = TypeVar("Box", bound=QBoxLayout)


def row(*items: Item, gap: int = 8, margins: Margins = (0, 0, 0, 0)) -> QHBoxLayout:
    return _filled(QHBoxLayout(), items, gap, margins)


def column(*items: Item, gap: int = 8, margins: Margins = (0, 0, 0, 0)) -> QVBoxLayout:
    return _filled(QVBoxLayout(), items, gap, margins)


def frame(look: str, layout: QLayout | None = None) -> QFrame:
    box = QFrame()
    box.setProperty("look", look)
    if layout:
        box.setLayout(layout)
    return box


def show_if(wanted: bool, widget: QWidget) -> None:
    """Showing a new widget styles it, which is slow, and is done again once it is in the window."""
    if widget.isHidden() == wanted:
        widget.setVisible(wanted)


def card(*rows: QWidget) -> QFrame:
    layout = column(rows[0], gap=0)
    for following in rows[1:]:
        layout.addWidget(frame("divider"))
        layout.addWidget(following)
    return frame("card", layout)


def centred(layout: QLayout, width: int = COLUMN_WIDTH) -> QHBoxLayout:
    content = frame("", layout)
    content.setMaximumWidth(width)
    outer = row(STRETCH, content, STRETCH, gap=0, margins=(GUTTER, 0, GUTTER, 0))
    outer.setStretchFactor(content, 1000)
    return outer


def use_own_viewport(area: QAbstractScrollArea) -> None:
    """To name the class of a viewport that Qt made, PySide would load every class of widget."""
    area.setViewport(QWidget())


class ScrollingPage(QScrollArea):
    def show_content(self, layout: QLayout, width: int = 680) -> None:
        content = frame("", centred(layout, width))
        self.setWidgetResizable(True)
        self.setWidget(content)
        content.setAutoFillBackground(False)


def _filled(box: Box, items: tuple[Item, ...], gap: int, margins: Margins) -> Box:
    box.setSpacing(gap)
    box.setContentsMargins(*margins)
    for item in items:
        if isinstance(item, QWidget):
            box.addWidget(item)
        elif isinstance(item, QLayout):
            box.addLayout(item)
        elif item is None:
            box.addStretch(1)
        else:
            box.addSpacing(item)
    return box
