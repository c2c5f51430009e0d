from contextlib import closing

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from app.chats.records import Outcome
from app.chats.store import ChatStore
from engine.chat.messages import TextPart
from tests.support.scripted_model import Gate

LINES = [f"Line {number}\n\n" for number in range(300)]


def scroll_up_one_notch(user):
    event = QWheelEvent(
        QPointF(300, 200),
        QPointF(300, 200),
        QPoint(),
        QPoint(0, 120),
        Qt.MouseButton.NoButton,
        Qt.KeyboardModifier.NoModifier,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(user.transcript.viewport(), event)


def end_is_in_view(user):
    return user.rows()[-1].geometry().bottom() < user.transcript.viewport().height()


def store_chat(length):
    with closing(ChatStore()) as store:
        store._database._writer.execute("PRAGMA synchronous = OFF")
        chat_id = parent_id = None
        for number in range(length // 2):
            reply = store.add_question(chat_id, parent_id, f"Question {number}")
            text = "Answer" if number % 5 else "| a | b |\n|---|---|\n| 1 | 2 |"
            store.save_reply(reply.id, [TextPart(text)], Outcome("stop"))
            chat_id, parent_id = reply.chat_id, reply.id
    return chat_id


@pytest.mark.parametrize("scrolls", [True, False])
def test_the_view_follows_only_a_reader_who_is_at_the_end(user, model, scrolls):
    model.will_reply(*LINES[:100], gate := Gate(), *LINES[100:])
    user.send("Go")
    user.wait(lambda: "Line 99" in user.answer().toPlainText())
    if scrolls:
        scroll_up_one_notch(user)
    place = user.answer().mapTo(user.window, QPoint())
    gate.open()
    user.wait_for_replies()
    user.qtbot.wait(1)
    assert (user.answer().mapTo(user.window, QPoint()) == place) == scrolls
    assert end_is_in_view(user) != scrolls
    if scrolls:
        user.click("Go to the end")
        assert end_is_in_view(user)


def test_a_long_chat_builds_no_more_than_a_short_one(launch, monkeypatch):
    chats = store_chat(50), store_chat(5000)
    user = launch()
    read, message = [], user.services.store.message
    monkeypatch.setattr(
        user.services.store, "message", lambda id_: read.append(id_) or message(id_)
    )
    work = []
    for chat_id in chats:
        read.clear()
        user.window.open_chat(chat_id)
        user.window.resize(800, 600)
        user.window.resize(1000, 700)
        work.append((len(set(read)), len(user.rows())))
        assert end_is_in_view(user)
    assert work[0] == work[1]
    assert max(work[1]) < 20


def test_scrolling_moves_by_exact_steps_and_reaches_both_ends(launch):
    chat_id = store_chat(200)
    user = launch()
    user.window.open_chat(chat_id)
    steps = set()
    for _ in range(30):
        row = next(row for row in user.rows() if row.geometry().bottom() > 0)
        before = row.y()
        scroll_up_one_notch(user)
        steps.add(row.y() - before)
    assert len(steps) == 1
    assert steps.pop() > 0
    bar = user.transcript.verticalScrollBar()
    bar.setValue(0)
    assert (user.messages()[0], user.rows()[0].y()) == ("Question 0", 0)
    bar.setValue(bar.maximum())
    assert user.messages()[-2] == "Question 99"
    assert end_is_in_view(user)
