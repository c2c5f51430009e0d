"""The links that may be opened, and only ever at the user's request."""

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices

from ui.markdown.parse import parse_blocks


def is_openable(address: str) -> bool:
    return QUrl(address).scheme() in ("http", "https", "mailto")


def open_link(address: str) -> None:
    if is_openable(address):
        QDesktopServices.openUrl(QUrl(address))


def links_in(source: str) -> list[str]:
    nodes = (node for block in parse_blocks(source) for node in block.walk())
    addresses = (str(node.attrs["href"]) for node in nodes if node.type == "link")
    return list(filter(is_openable, dict.fromkeys(addresses)))
