"""The window without a mouse, and through a screen reader."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import QAbstractButton, QApplication, QFileDialog, QWidget

from engine.events import Reasoning


def unnamed_controls():
    controls = [
        widget
        for widget in QApplication.allWidgets()
        if widget.isVisible()
        and (isinstance(widget, QAbstractButton) or widget.focusPolicy() & Qt.FocusPolicy.TabFocus)
        and not widget.focusProxy()
    ]
    assert controls
    return {
        f"{type(control).__name__} in {type(control.parent()).__name__}"
        for control in controls
        if not QAccessible.queryAccessibleInterface(control).text(QAccessible.Text.Name).strip()
    }


def test_every_control_that_any_command_shows_has_a_name(user, model):
    model.will_reply(Reasoning("hmm"), "```py\nx\n```")
    user.ask("Hi")
    chat_id, unnamed = user.window.chat.chat_id, unnamed_controls()
    for action in user.window.actions():
        if action.text() not in ("Quit", "Delete chat"):
            user.window.open_chat(chat_id)
            action.trigger()
            user.wait_for_replies()
            user.qtbot.wait(1)
            shown = QApplication.activePopupWidget() or QApplication.activeModalWidget()
            # The file dialog is the system's.
            if not isinstance(shown, QFileDialog):
                unnamed |= unnamed_controls()
            if shown:
                shown.close()
    assert unnamed == set()


def test_no_two_commands_share_a_key(user):
    keys = [key.toString() for action in user.window.actions() for key in action.shortcuts()]
    keys = list(filter(None, keys))
    assert "Ctrl+F" in keys
    assert sorted(keys) == sorted(set(keys))


def test_tab_reaches_every_control_of_the_frame(user):
    user.ask("Hi")
    reached = set()
    for _ in range(60):
        user.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
        reached.add(QApplication.focusWidget().accessibleName())
    frame = user.window.sidebar.findChildren(QWidget) + user.window.header.findChildren(QWidget)
    names = {widget.accessibleName() for widget in frame if widget.isVisible()}
    assert names - {""} <= reached


def test_f6_goes_round_the_parts_of_the_window(user):
    user.ask("Hi")
    names = []
    for _ in range(4):
        user.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_F6)
        names.append(QApplication.focusWidget().accessibleName())
    assert names == ["Chats", "Model", "Messages", "Message"]
