"""Asks which model an adapter was made from."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from ui.icons import icon
from ui.menus import passing_menu
from ui.shelf import Offer
from ui.widgets.boxes import column, row
from ui.widgets.buttons import Button
from ui.widgets.text import Label, caption


class BaseChoice(QWidget):
    download_requested = Signal(str)

    def __init__(self, chosen: str, to_download: str, offers: list[Offer]) -> None:
        super().__init__()
        self._to_download = to_download
        self._bases = [o for o in offers if o.is_downloaded and o.entry and not o.entry.needs_base]
        self.field = QLineEdit(chosen, placeholderText="The one that the adapter names")
        self.field.setAccessibleName("Base model")
        self._choose = Button("Choose…")
        self._choose.clicked.connect(self._offer)
        self.setLayout(column(Label("Base model", "small"), row(self.field, self._choose), gap=4))

    def _offer(self) -> None:
        menu = passing_menu(self, "Base models")
        menu.setStyleSheet("QMenu { menu-scrollable: 1; }")
        if name := self._to_download:
            download = partial(self.download_requested.emit, name)
            menu.addAction(icon("arrow-down"), caption(f"Download {name}…"), download)
        menu.addAction(icon("folder"), "A folder…", self._browse)
        menu.addSeparator()
        for offer in self._bases:
            menu.addAction(caption(offer.title), partial(self.field.setText, offer.name))
        menu.popup(self._choose.mapToGlobal(self._choose.rect().bottomLeft()))

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose the base model's folder"):
            self.field.setText(folder)
