"""Light and dark, from one table of colours."""

import tomllib
from string import Template

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

from resources import RESOURCES

COLOURS: dict[str, list[str]] = tomllib.loads(
    (RESOURCES / "themes" / "colours.toml").read_text(encoding="utf-8")
)
COLUMN_WIDTH = 760
MONOSPACE = ["JetBrains Mono", "Cascadia Mono", "Menlo", "Consolas", "DejaVu Sans Mono"]

_PALETTE = {
    QPalette.ColorRole.Window: "page",
    QPalette.ColorRole.Base: "page",
    QPalette.ColorRole.AlternateBase: "quiet",
    QPalette.ColorRole.Button: "card",
    QPalette.ColorRole.WindowText: "text",
    QPalette.ColorRole.Text: "text",
    QPalette.ColorRole.ButtonText: "text",
    QPalette.ColorRole.PlaceholderText: "muted",
    QPalette.ColorRole.Highlight: "selection",
    QPalette.ColorRole.HighlightedText: "text",
    QPalette.ColorRole.Link: "accent",
}


def colour(name: str) -> QColor:
    return QColor(COLOURS[name][bool(_application().property("dark"))])


def reading_font() -> QFont:
    font = QApplication.font()
    font.setPixelSize(15)
    return font


class Theme(QObject):
    """Widgets learn of a change through Qt's StyleChange event.

    The style sheet waits for `style_widgets`. Qt restyles a widget whenever it or an ancestor gets
    a parent, so the window is put together first.
    """

    def __init__(self, choice: str) -> None:
        super().__init__()
        font = QApplication.font()
        if font.family() != "Inter":
            font.setFamilies(["Inter", *font.families()])
        font.setPixelSize(14)
        QApplication.setFont(font)
        self._set_choice(choice)
        self._set_colours()
        QApplication.styleHints().colorSchemeChanged.connect(self._apply)

    def choose(self, choice: str) -> None:
        self._set_choice(choice)
        self._apply()

    def style_widgets(self) -> None:
        template = Template((RESOURCES / "themes" / "window.qss").read_text(encoding="utf-8"))
        sheet = template.substitute({name: colour(name).name() for name in COLOURS})
        if _application().styleSheet() != sheet:
            _application().setStyleSheet(sheet)

    def _set_choice(self, choice: str) -> None:
        self._choice = choice
        forced = {"light": Qt.ColorScheme.Light, "dark": Qt.ColorScheme.Dark}
        # Makes the title bar match, on the systems where an application can ask for that.
        QApplication.styleHints().setColorScheme(forced.get(choice, Qt.ColorScheme.Unknown))

    def _apply(self) -> None:
        self._set_colours()
        self.style_widgets()

    def _set_colours(self) -> None:
        system_is_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        dark = system_is_dark if self._choice == "system" else self._choice == "dark"
        application = _application()
        if application.property("dark") is dark:
            return
        application.setProperty("dark", dark)
        palette = QPalette(colour("card"), colour("page"))
        for role, name in _PALETTE.items():
            palette.setColor(role, colour(name))
        application.setPalette(palette)


def _application() -> QApplication:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    return application
