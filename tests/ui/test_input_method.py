import os

import pytest
from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QInputMethodEvent
from PySide6.QtWidgets import QLineEdit

from ui.input_method import KeyOrder, fcitx_through_ibus


@pytest.mark.parametrize(
    ("variables", "plug_in"),
    [
        ({}, None),
        ({"QT_IM_MODULE": "fcitx"}, "ibus"),
        ({"QT_IM_MODULE": "fcitx5", "WAYLAND_DISPLAY": "w"}, "ibus"),
        ({"XMODIFIERS": "@im=fcitx"}, "ibus"),
        ({"QT_IM_MODULES": "wayland;fcitx"}, "ibus"),
        ({"QT_IM_MODULES": "wayland;fcitx", "WAYLAND_DISPLAY": "w"}, "wayland;fcitx"),
        ({"XMODIFIERS": "@im=fcitx", "WAYLAND_DISPLAY": "w"}, None),
        ({"QT_IM_MODULE": "compose", "XMODIFIERS": "@im=fcitx"}, None),
    ],
)
def test_fcitx_is_reached_through_ibus_and_children_never_know(monkeypatch, variables, plug_in):
    monkeypatch.setattr(os, "environ", dict(variables))
    with fcitx_through_ibus():
        assert os.environ.get("QT_IM_MODULES") == plug_in
    assert os.environ == variables


class InputMethod(QObject):
    committed = Signal()


def test_a_space_stays_behind_the_syllable_that_it_commits(qapp, qtbot):
    order, box, method = KeyOrder(qapp), QLineEdit(), InputMethod()
    qtbot.addWidget(box)
    box.show()
    qtbot.waitUntil(box.hasFocus)
    qapp.sendEvent(box, QInputMethodEvent("글", []))
    commit = QInputMethodEvent()
    commit.setCommitString("글")
    method.committed.connect(
        lambda: qapp.sendEvent(box, commit), Qt.ConnectionType.QueuedConnection
    )
    method.committed.emit()
    qtbot.keyClick(box, " ")
    order.deleteLater()
    assert box.text() == "글 "
