"""Draws the app's icon from the window's own bird and accent colour."""

import tomllib
from pathlib import Path

from project import ROOT
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer


def write_icons(folder: Path) -> dict[str, Path]:
    """Returns those that go into an executable, by platform."""
    drawing = _drawing().encode()
    (folder / "dunnock.svg").write_bytes(drawing)
    for name, size in {"dunnock.png": 256, "dunnock.ico": 256, "large.png": 1024}.items():
        image = QImage(size, size, QImage.Format.Format_ARGB32)
        image.fill(Qt.GlobalColor.transparent)
        with QPainter(image) as painter:
            QSvgRenderer(drawing).render(painter)
        if not image.save(str(folder / name)):
            raise SystemExit(f"Qt could not write {name}.")
    # Qt's own writer of this format makes a table of contents that its reader calls damaged.
    large = _block(b"ic10", (folder / "large.png").read_bytes())
    (folder / "dunnock.icns").write_bytes(_block(b"icns", large))
    return {"win32": folder / "dunnock.ico", "darwin": folder / "dunnock.icns"}


def _block(kind: bytes, content: bytes) -> bytes:
    return kind + (len(content) + 8).to_bytes(4, "big") + content


def _drawing() -> str:
    colours = tomllib.loads((ROOT / "resources/themes/colours.toml").read_text(encoding="utf-8"))
    bird = (ROOT / "resources/icons/bird.svg").read_text(encoding="utf-8")
    # A group takes the root's stroke attributes, and Qt draws no nested <svg>.
    group = bird.replace("<svg", "<g").replace("svg>", "g>").replace(' viewBox="0 0 24 24"', "")
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-6 -5.5 36 36">\n'
        f'<rect x="-3.5" y="-3" width="31" height="31" rx="7" fill="{colours["accent"][0]}"/>\n'
        f"{group.replace('currentColor', colours['on_accent'][0])}</svg>\n"
    )
