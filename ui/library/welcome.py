"""The first run: one button for the best model that fits."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame

from ui.library.marks import Tile, capability_badges
from ui.library.model_row import offer_facts, titled
from ui.library.rows import action
from ui.shelf import Offer
from ui.widgets.boxes import STRETCH, column, frame, row
from ui.widgets.text import Label


def starter_card(offer: Offer, choose: Callable[[], object]) -> QFrame:
    verb = "Start chatting" if offer.is_downloaded else "Download and chat"
    words = column(
        Label("The best model that fits this computer", "section", wrap=True),
        titled(offer.title, "heading", capability_badges(offer.capabilities)),
        Label(offer.description, "muted", wrap=True),
        Label(offer_facts(offer), "small", wrap=True),
        8,
        row(action(verb, "", choose, "primary"), STRETCH),
        gap=4,
    )
    tile = column(Tile(offer.title, is_lit=True, size=56), STRETCH)
    layout = row(tile, 8, words, margins=(20,) * 4)
    layout.setStretch(2, 1)
    return frame("", column(frame("card", layout), margins=(0, 0, 0, 16)))
