import time

import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QGuiApplication, QInputMethodEvent, QTextDocumentFragment
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

from engine.errors import DunnockError
from engine.events import Finished, Notice, Progress, Rate, Reasoning
from tests.support.scripted_model import Gate


def test_a_reply_streams_with_its_speed_and_fills_the_meter(user, model):
    model.will_reply("Hello **the", Rate(12.5), gate := Gate(), "re**")
    user.send("Hi")
    user.wait(lambda: user.shows("12.5 tokens/s"))
    assert user.messages() == ["Hi", "Hello **the"]
    gate.open()
    user.wait_for_replies()
    assert user.messages() == ["Hi", "Hello there"]
    assert user.shows("251 of 1,000 tokens")
    assert user.titles() == ["Today", "Hi"]


def test_reasoning_is_folded_until_asked_for(user, model):
    model.will_reply(Notice("Old turns were dropped."), Reasoning("six sevens"), "42")
    user.ask("Sum?")
    row = user.rows()[-1]
    (fold,) = (b for b in row.findChildren(QPushButton) if b.text().startswith("Thought for"))
    height = row.height()
    fold.click()
    user.wait(lambda: row.height() > height)
    assert row.steps[0].reasoning.toPlainText() == "six sevens"
    assert user.shows("Old turns were dropped.")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["a", Finished("length")], "length limit"),
        (["a", Finished("context")], "filled the context"),
        (["a", Finished("loop")], "repeating itself"),
        (["a", DunnockError("NaN logits")], "NaN logits"),
        (["a", KeyError("otter")], "Unexpected KeyError"),
        ([], "without an answer"),
    ],
)
def test_a_bad_ending_is_marked_and_can_be_tried_again(user, model, steps, words):
    model.will_reply(*steps)
    user.ask("Hi")
    assert user.shows(words)
    user.click("Try again")
    user.wait_for_replies()
    assert user.messages() == ["Hi", "OK"]


def test_retry_and_edit_make_versions(user, model):
    for answer in ("one", "two", "three"):
        model.will_reply(answer)
    user.ask("Count")
    user.click("Retry")
    user.wait_for_replies()
    assert user.messages() == ["Count", "two"]
    assert user.shows("2/2")
    user.click("Previous version")
    assert user.messages() == ["Count", "one"]
    user.box.set_text("half a thought")
    user.click("Edit")
    user.ask(" again")
    assert user.messages() == ["Count again", "three"]
    assert len(model.requests[-1].messages) == 1
    assert user.box.text() == "half a thought"
    user.click("Previous version")
    assert user.messages() == ["Count", "two"]


def test_a_reply_stays_in_its_own_chat(user, model):
    user.ask("B")
    user.click("New chat")
    model.will_reply("slow ", gate := Gate(), "reply")
    user.send("A")
    user.wait(lambda: user.messages() == ["A", "slow"])
    user.click_chat("B")
    gate.open()
    user.wait_for_replies()
    assert user.messages() == ["B", "OK"]
    user.click_chat("A")
    assert user.messages() == ["A", "slow reply"]


def test_deleting_a_chat_stops_its_reply_for_good(user, model):
    user.ask("B")
    user.click("New chat")
    model.will_reply("slow", Gate(), "never")
    user.send("A")
    user.wait(lambda: user.messages() == ["A", "slow"])
    user.press_on_chat("A", Qt.Key.Key_Delete)
    user.wait_for_replies()
    assert [chat.title for chat in user.services.store.chats()] == ["B"]
    assert user.messages() == []
    user.click_chat("B")
    assert user.messages() == ["B", "OK"]


@pytest.mark.parametrize("stage", ["download", "export", "load"])
def test_stop_ends_a_load_and_the_message_waiting_for_it(launch, model, stage):
    model.will_load(Progress(stage, 3_000_000_000, 6_000_000_000), Gate())
    user = launch()
    user.wait(lambda: user.shows("3.0 GB of 6.0 GB" if stage == "download" else "50%"))
    user.send("early")
    user.click("Stop")
    user.wait_for_replies()
    assert user.shows("paused" if stage == "download" else "Loading scripted was stopped.")
    user.ask("again")
    assert user.messages() == ["early", "", "again", "OK"]
    assert user.shows("int8 · CPU")


@pytest.mark.parametrize(
    ("step", "kept"), [(Progress("prompt", 512, 8000), ""), ("partial", "partial")]
)
def test_stop_ends_a_reply_and_keeps_its_text(user, model, step, kept):
    model.will_reply(step, Gate(), "never")
    user.send("Go")
    user.wait(lambda: user.shows("512 of 8,000 tokens") or user.messages()[-1])
    user.qtbot.keyClick(user.box, Qt.Key.Key_Escape)
    user.wait_for_replies()
    assert user.shows("Stopped.")
    user.ask("Next")
    assert user.messages() == ["Go", kept, "Next", "OK"]


def test_stop_ends_a_reply_that_waits_behind_another_chat(user, model):
    model.will_reply("slow", Gate())
    user.send("A")
    user.click("New chat")
    user.send("B")
    assert user.shows("Waiting for the model")
    user.click("Stop")
    assert user.shows("Stopped.")
    assert len(user.services.replies.running) == 1


def test_a_question_that_cannot_be_stored_stays_in_the_composer(user, model):
    user.services.store._database._writer.execute("PRAGMA query_only = ON")
    user.send("precious words")
    assert user.shows("Chats cannot be saved")
    assert (user.box.text(), model.requests) == ("precious words", [])


def test_a_reply_that_cannot_be_stored_stays_on_screen(user, model):
    model.will_reply("precious words", gate := Gate())
    user.send("Go")
    user.services.store._database._writer.execute("PRAGMA query_only = ON")
    gate.open()
    user.wait_for_replies()
    user.click("New chat")
    user.click_chat("Go")
    assert user.messages() == ["Go", "precious words"]
    assert user.shows("Chats cannot be saved")


def test_angle_brackets_stay_text_everywhere(user, model):
    text = "<b>Return</b> Vec<Pear> if a<b && c>d"
    model.will_reply(Notice(text), text, DunnockError(text))
    user.ask(text)
    assert user.messages() == [text, text]
    assert user.titles()[1] == text
    tip = user.window.sidebar.chats.item(1).toolTip()
    assert QTextDocumentFragment.fromHtml(tip).toPlainText() == text
    formats = {label.textFormat() for label in user.window.findChildren(QLabel) if label.text()}
    assert formats == {Qt.TextFormat.PlainText}
    user.click("Copy")
    assert QGuiApplication.clipboard().text() == text


def test_the_enter_that_confirms_an_input_method_does_not_send(user, model):
    user.box.insertPlainText("a")
    QApplication.sendEvent(user.box, QInputMethodEvent("ねこ", []))
    user.qtbot.keyClick(user.box, Qt.Key.Key_Return)
    commit = QInputMethodEvent()
    commit.setCommitString("猫")
    QApplication.sendEvent(user.box, commit)
    user.ask("")
    assert user.messages() == ["a猫", "OK"]


def test_shift_enter_adds_a_line_and_blank_text_is_not_sent(user):
    height = user.box.height()
    user.qtbot.keyClick(user.box, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    user.send(" ")
    assert (user.box.text(), user.titles()) == ("\n ", [])
    assert user.box.height() > height


def test_a_draft_waits_in_its_chat(user):
    user.ask("A")
    user.box.insertPlainText("unsent")
    user.click("New chat")
    assert user.box.text() == ""
    user.click_chat("A")
    assert user.box.text() == "unsent"


def test_no_timer_runs_at_rest(user):
    user.ask("Hi")
    timers = user.services.findChildren(QTimer) + user.window.findChildren(QTimer)
    user.wait(lambda: not any(timer.isActive() for timer in timers))
    assert timers


def test_a_reply_that_is_slow_to_draw_is_drawn_less_often(user, model):
    model.will_reply("one", first := Gate(), " two", last := Gate())
    times = []

    def draw_slowly():
        if "one" in user.answer().toPlainText():
            times.append(time.perf_counter())
            time.sleep(0.1)
            first.open()

    user.services.replies.grew.connect(draw_slowly)
    user.send("Count")
    user.wait(lambda: len(times) > 1)
    assert times[1] - times[0] > 0.5
    assert user.answer().toPlainText() == "one two"
    last.open()
    user.wait_for_replies()
