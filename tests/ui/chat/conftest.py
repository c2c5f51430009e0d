import pytest
from PySide6.QtWidgets import QApplication


@pytest.fixture
def command(user):
    def command(text, *choices):
        next(action for action in user.window.chat.commands() if action.text() == text).trigger()
        for choice in choices:
            menu = QApplication.activePopupWidget()
            next(action for action in menu.actions() if action.text() == choice).trigger()
            menu.close()

    return command
