from datetime import date

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QStyleHints

from ui import wording
from ui.icons import ICON_SIZE, pixmap
from ui.theme import COLOURS, Theme, colour
from ui.widgets.buttons import IconButton

SURFACES = ("page", "sidebar", "card", "quiet", "hover", "danger_quiet")
TEXT_ON = [
    *((ink, paper) for ink in ("text", "muted", "accent", "danger") for paper in SURFACES),
    *((name, "quiet") for name in COLOURS if name.startswith("code_")),
    ("on_accent", "accent"),
    ("on_accent", "accent_hover"),
    ("page", "danger"),
    ("text", "selection"),
]


def luminance(rgb):
    channels = QColor(rgb).getRgbF()[:3]
    red, green, blue = (
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("dark", [False, True])
def test_text_contrast_meets_wcag_aa(dark):
    for pair in TEXT_ON:
        darker, lighter = sorted(luminance(COLOURS[name][dark]) for name in pair)
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_the_theme_follows_the_system_unless_one_is_chosen(qapp, monkeypatch):
    theme = Theme("system")
    assert colour("page").name() == COLOURS["page"][0]
    monkeypatch.setattr(QStyleHints, "colorScheme", lambda _: Qt.ColorScheme.Dark)
    qapp.styleHints().colorSchemeChanged.emit(Qt.ColorScheme.Dark)
    assert colour("page").name() == COLOURS["page"][1]
    theme.choose("light")
    assert colour("page").name() == COLOURS["page"][0]


def test_an_open_chat_takes_on_a_new_theme(user):
    user.ask("Hi")
    user.services.preferences.change("theme", "dark")
    user.wait(user.rows)
    written = user.answer().document().find("OK").charFormat().foreground().color()
    assert written.name() == COLOURS["text"][1]


def test_a_disabled_button_has_a_faint_icon(qapp):
    button = IconButton("attach", "Attach")
    button.setEnabled(False)
    shown = button.icon().pixmap(ICON_SIZE, QIcon.Mode.Disabled)
    assert shown.toImage() == pixmap("attach", "outline").toImage()


def test_days_are_named_as_people_name_them():
    days = [(2026, 3, 10), (2026, 3, 9), (2026, 3, 6), (2026, 3, 3), (2025, 3, 3)]
    names = [wording.day(date(*day), date(2026, 3, 10)) for day in days]
    assert names == ["Today", "Yesterday", "Friday", "3 March", "3 March 2025"]
