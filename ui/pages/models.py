"""The library: the models on this computer, more to download, and the space that they take."""

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent

from ui.library.downloads import Downloads
from ui.library.mine import MyModels
from ui.library.rows import Slot
from ui.services import Services
from ui.widgets.boxes import STRETCH, ScrollingPage, column, row
from ui.widgets.segments import Segments
from ui.widgets.text import Label

if TYPE_CHECKING:
    from ui.library.discover import Discover
    from ui.library.storage import Storage

_WIDTH = 800
_MINE, _DISCOVER, _STORAGE = _TABS = "My models", "Discover", "Storage"


class ModelsPage(ScrollingPage):
    """Discover and Storage are built when they are first used."""

    chosen = Signal(str)

    def __init__(self, services: Services) -> None:
        super().__init__()
        self.setAccessibleName("Models")
        self.setAcceptDrops(True)
        self._services = services
        self._shown_for: tuple[bool, str] | None = None
        self._has_chosen_tab = False
        self._heading = Label(look="display", wrap=True)
        self._welcome = Slot()
        self._downloads = downloads = Downloads(services)
        self._mine = MyModels(services)
        self._parts: list[MyModels | Discover | Storage] = [self._mine]
        self._body = column(self._mine)
        self._tabs = Segments({tab: tab for tab in _TABS})
        self._tabs.chosen.connect(self._choose_tab)
        downloads.started.connect(lambda: self.verticalScrollBar().setValue(0))
        self._mine.download_requested.connect(self._preview)
        self._mine.chosen.connect(self.chosen)
        self._mine.added.connect(self._add_places)
        promise = Label(
            "Models run on this computer, and your chats stay on it.", "muted", wrap=True
        )
        title = row(self._heading, self._tabs)
        title.setStretch(0, 1)
        head = column(title, promise, gap=4, margins=(0, 0, 0, 16))
        items = head, self._welcome, downloads, self._body, STRETCH
        self.show_content(column(*items, margins=(0, 16, 0, 32)), _WIDTH)
        self._show_tab(_MINE)
        services.shelf.changed.connect(self._refresh)
        services.model.changed.connect(self._follow_model)
        self._follow_model()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_places(event):
            event.acceptProposedAction()

    def dragMoveEvent(self, event: QDropEvent) -> None:
        event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self._add_places(_dropped_places(event))
        event.acceptProposedAction()

    @cached_property
    def _discover(self) -> "Discover":
        from ui.library.discover import Discover

        discover = Discover(self._services, self._downloads)
        discover.chosen.connect(self.chosen)
        discover.added.connect(self._add_places)
        self._add_part(discover)
        return discover

    @cached_property
    def _storage(self) -> "Storage":
        from ui.library.storage import Storage

        self._add_part(storage := Storage(self._services))
        return storage

    def _add_part(self, part: "Discover | Storage") -> None:
        part.hide()
        self._parts.append(part)
        self._body.addWidget(part)
        part.refresh()

    def _preview(self, name: str) -> None:
        self._discover.preview(name)

    def _add_places(self, places: list[str]) -> None:
        preferences = self._services.preferences
        added = [str(Path(place)) for place in places]
        folders = dict.fromkeys([*preferences.current.model_folders, *added])
        preferences.change("model_folders", list(folders))
        hidden = preferences.current.hidden_models
        preferences.change("hidden_models", [name for name in hidden if name not in added])
        self._services.shelf.refresh()
        self._choose_tab(_MINE)

    def _choose_tab(self, tab: str) -> None:
        self._has_chosen_tab = True
        self._show_tab(tab)

    def _show_tab(self, tab: str) -> None:
        self._tabs.show_value(tab)
        shown = self._mine if tab == _MINE else self._storage if tab == _STORAGE else self._discover
        for part in self._parts:
            part.setHidden(part is not shown)

    def _follow_model(self) -> None:
        model = self._services.model
        if self._shown_for != (state := (bool(model.name), model.loaded_name)):
            self._shown_for = state
            self._refresh()

    def _refresh(self) -> None:
        offers, is_first_run = self._services.shelf.offers, not self._services.model.name
        self._heading.setText("Welcome to Dunnock" if is_first_run else "Models")
        starter = next((offer for offer in offers or () if offer.is_starter), None)
        if starter and is_first_run:
            from ui.library.welcome import starter_card

            self._welcome.put(starter_card(starter, partial(self.chosen.emit, starter.name)))
        else:
            self._welcome.put(None)
        for part in self._parts:
            part.refresh()
        if offers and not self._has_chosen_tab:
            has_models = any(offer.is_downloaded or offer.entry for offer in offers)
            self._choose_tab(_MINE if has_models else _DISCOVER)


def _dropped_places(event: QDropEvent) -> list[str]:
    paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
    # Any other file of a model stands for its folder.
    return [
        str(path.parent if path.suffix in (".json", ".safetensors") else path)
        for path in paths
        if path.is_dir() or path.suffix.lower() in (".gguf", ".json", ".safetensors")
    ]
