"""The strip above every page, with the model picker."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QWidget

from app.remote.names import is_remote
from ui import wording
from ui.icons import icon
from ui.menus import passing_menu
from ui.model_status import ModelStatus, running_details
from ui.shelf import Shelf
from ui.widgets.boxes import STRETCH, row
from ui.widgets.buttons import Button, IconButton
from ui.widgets.text import ElidedLabel, caption, tooltip

_NAME_WIDTH = 300


class Header(QWidget):
    model_chosen = Signal(str)
    models_requested = Signal()

    def __init__(self, model: ModelStatus, shelf: Shelf) -> None:
        super().__init__()
        self._model = model
        self._shelf = shelf
        self.toggle = IconButton("sidebar", "Show or hide the sidebar")
        self.new_chat = IconButton("new-chat", "New chat")
        self.new_chat.hide()
        self.picker = Button("", "picker", "chevron-down")
        self.picker.setAccessibleName("Model")
        self.picker.clicked.connect(self.show_models_menu)
        # Puts the chevron after the name.
        self.picker.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.details = ElidedLabel(look="small")
        self.more = IconButton("more", "More")
        items = self.toggle, self.new_chat, self.picker, self.details, STRETCH, self.more
        self.setLayout(row(*items, gap=4, margins=(8, 10, 8, 10)))
        model.changed.connect(self._update)
        shelf.changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        model = self._model
        name = model.info.name if model.info else model.name
        titles = (offer.title for offer in self._shelf.offers or () if offer.name == name)
        title = next(titles, wording.short_name(name)) or "Choose a model"
        title = self.fontMetrics().elidedText(title, Qt.TextElideMode.ElideMiddle, _NAME_WIDTH)
        # The mark keeps a name that begins or ends with digits in order, despite the direction.
        self.picker.setText(f"\N{LEFT-TO-RIGHT MARK}{caption(title)}\N{LEFT-TO-RIGHT MARK}")
        self.picker.setToolTip(tooltip(name))
        if model.info:
            family = "" if is_remote(name) else f"{model.info.family_details} · "
            self.details.setText(family + running_details(model.info))
        else:
            state = "Loading…" if model.is_loading else "Not loaded" if name else ""
            # A message sent now would still leave the computer.
            self.details.setText(f"Remote · {state}" if is_remote(name) else state)
        self.details.setToolTip(tooltip(self.details.text()))

    def model_names(self) -> list[str]:
        names = [offer.name for offer in self._shelf.offers or () if offer.is_downloaded]
        loaded = self._model.info
        return [loaded.name, *names] if loaded and loaded.name not in names else names

    def show_models_menu(self) -> None:
        menu = passing_menu(self, "Models")
        menu.setStyleSheet("QMenu { menu-scrollable: 1; }")
        for name in sorted(self.model_names(), key=is_remote):
            mark = icon("check", "accent") if name == self._model.loaded_name else QIcon()
            action = menu.addAction(mark, _menu_text(name))
            action.triggered.connect(lambda _=False, name=name: self.model_chosen.emit(name))
        menu.addSeparator()
        menu.addAction(icon("models"), "More models…").triggered.connect(self.models_requested)
        menu.popup(self.picker.mapToGlobal(self.picker.rect().bottomLeft()))


def _menu_text(name: str) -> str:
    if is_remote(name):
        return f"{caption(name.partition(':')[2])}\tRemote"
    path = Path(name)
    return caption(f"{path.parent.name}/{path.name}" if path.is_absolute() else name)
