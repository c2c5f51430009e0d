"""Menus that are built each time they are shown."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QWidget


def passing_menu(parent: QWidget, purpose: str) -> QMenu:
    menu = QMenu(parent)
    menu.setAccessibleName(purpose)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return menu
