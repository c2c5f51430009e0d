import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QWidget

from engine.events import Finished, Prompted, Reasoning
from tests.support.scripted_model import USAGE, Gate
from ui.chat import page
from ui.markdown.view import MarkdownView


def current_match_is_in_view(user):
    viewport = user.transcript.viewport()
    for row in user.rows():
        if len(marks := row.text.extraSelections()) > 1:
            point = row.text.mapTo(viewport, row.text.cursorRect(marks[-1].cursor).center())
            return viewport.rect().contains(point)
    return False


def test_find_counts_matches_and_scrolls_to_each(user, model, command):
    model.will_reply("Line\n\n" * 1500 + "An OTTER.\n\n" + "Line\n\n" * 50)
    user.ask("An otter?")
    command("Find in this chat")
    field = user.window.chat.find_bar.field
    user.qtbot.keyClicks(field, "otter")
    user.wait(lambda: user.shows("1 of 2") and current_match_is_in_view(user))
    user.qtbot.keyClick(field, Qt.Key.Key_Return)
    user.wait(lambda: user.shows("2 of 2") and user.rows()[-1].y() < -1000)
    assert user.answer().extraSelections()[-1].cursor.selectedText() == "OTTER"
    user.qtbot.keyClicks(field, "s")
    user.wait(lambda: user.shows("No matches"))
    user.qtbot.keyClick(field, Qt.Key.Key_Escape)
    assert user.box.hasFocus()


def test_a_message_on_another_branch_can_be_shown(user, model, command):
    model.will_reply("Line\n\n" * 1500 + "An otter.")
    user.ask("Hi")
    chat_id, reply_id = user.window.chat.chat_id, user.transcript.message_ids[-1]
    command("Retry")
    user.wait_for_replies()
    user.window.new_chat()
    user.window.chat.show_message(chat_id, reply_id, "otter")
    user.wait(lambda: current_match_is_in_view(user))
    assert user.transcript.message_ids[-1] == reply_id


def test_the_prompt_view_marks_what_was_cached_and_dropped(user, model, command):
    user.ask("Old question")
    model.will_reply(Prompted("🦔 <b>cached new", len("🦔 <b>cached"), 2, {}), "OK")
    user.ask("New")
    command("Show the prompt")
    document = QApplication.activeModalWidget().view.document()
    old, cached, new = (document.find(w).charFormat() for w in ("Old question", "cached", " new"))
    assert old.fontStrikeOut()
    assert cached.background() != new.background()
    user.click("Copy all")
    assert QGuiApplication.clipboard().text() == "🦔 <b>cached new"
    user.click("Close")


def test_details_give_the_settings_times_and_ending(user, model):
    model.will_reply(Prompted("", 0, 0, {"top_k": 5}), "a", Finished("stop", USAGE, "<|user|>"))
    user.ask("Hi")
    assert user.shows("0.50 s to first token · 25.0 tokens/s · antiprompt '<|user|>' · scripted")
    user.click("Details")
    assert user.shows("top-k 5")


def test_compare_asks_two_models_in_turn_and_keeps_either(user, model, command):
    model.will_reply("left", gate := Gate())
    model.will_reply("right")
    user.box.insertPlainText("Which?")
    command("Compare with another model…", "maker/cached")
    user.wait(gate.reached.is_set)
    assert model.opened == ["scripted"]
    gate.open()
    user.wait_for_replies()
    views = [view for view in user.window.findChildren(MarkdownView) if view.isVisible()]
    views.sort(key=lambda view: view.mapToGlobal(view.pos()).x())
    assert [view.toPlainText() for view in views] == ["left", "right"]
    assert model.requests[0] == model.requests[1]
    user.click("Keep scripted")
    assert (user.messages(), user.services.model.name) == (["Which?", "left"], "scripted")
    assert user.shows("1/2")


def test_a_second_comparison_does_not_displace_one_under_way(user, model, command):
    model.will_reply(gate := Gate(), "left")
    user.box.insertPlainText("Which?")
    command("Compare with another model…", "maker/cached")
    user.wait(gate.reached.is_set)
    user.window.new_chat()
    user.box.insertPlainText("And this?")
    command("Compare with another model…", "maker/cached")
    assert user.shows("Another comparison is under way")
    gate.open()
    user.wait_for_replies()
    assert (model.opened, user.box.text()) == (["scripted", "maker/cached"], "And this?")


def test_stop_ends_a_comparison_before_the_second_model(user, model, command):
    model.will_reply(gate := Gate())
    user.box.insertPlainText("Which?")
    command("Compare with another model…", "maker/cached")
    user.wait(gate.reached.is_set)
    command("Stop")
    user.wait_for_replies()
    assert user.shows("Was not asked.")
    assert model.opened == ["scripted"]


def test_the_keyboard_moves_through_messages_and_acts_on_one(user, model, command):
    for answer in ("**one**", "two"):
        model.will_reply(answer)
        user.ask("Count")
    for _ in range(3):
        command("Previous message")
    assert QApplication.focusWidget().accessibleDescription() == "one"
    command("Copy the reply")
    assert QGuiApplication.clipboard().text() == "**one**"
    command("Go to the composer")
    user.qtbot.keyClick(user.box, Qt.Key.Key_Up)
    assert user.box.text() == "Count"


def test_a_finished_reply_is_announced_once(user, model, monkeypatch):
    heard = []
    monkeypatch.setattr(page, "announce", lambda _, text: heard.append(text))
    model.will_reply("Hello ", gate := Gate(), "there")
    user.send("Hi")
    user.wait(lambda: user.messages()[-1])
    assert heard == []
    gate.open()
    user.wait_for_replies()
    chat_id = user.window.chat.chat_id
    user.window.new_chat()
    user.window.open_chat(chat_id)
    assert heard == ["Reply: Hello there"]


@pytest.mark.parametrize("opened", ["Find in this chat", "Chat options…", "Show the prompt"])
def test_every_control_has_an_accessible_name(user, model, command, opened):
    model.will_reply(Prompted("a", 0, 0, {}), Reasoning("hm"), "```\ncode\n```", Finished("length"))
    user.ask("Hi")
    command(opened)
    controls = [
        widget
        for widget in user.window.chat.findChildren(QWidget)
        if widget.isVisible() and widget.focusPolicy() & Qt.FocusPolicy.TabFocus
    ]
    assert len(controls) > 10
    assert [widget for widget in controls if not widget.accessibleName()] == []
    if dialog := QApplication.activeModalWidget():
        dialog.close()


def test_an_older_messages_actions_show_while_the_focus_is_in_it(user):
    user.ask("Hi")
    (edit,) = user.buttons("Edit")
    veil = edit.parent().graphicsEffect()
    edit.setFocus()
    assert not veil.isEnabled()
    user.box.setFocus()
    assert veil.isEnabled()


def test_an_open_find_counts_new_messages_and_leaves_the_view_on_them(user, model, command):
    model.will_reply("Line\n\n" * 300)
    user.ask("An otter?")
    command("Find in this chat")
    field = user.window.chat.find_bar.field
    user.qtbot.keyClicks(field, "otter")
    user.wait(lambda: user.shows("1 of 1"))
    model.will_reply("Another otter.")
    user.ask("And then?")
    user.wait(lambda: user.shows("2 found"))
    assert user.messages()[-1] == "Another otter."
    user.qtbot.keyClick(field, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    assert user.shows("2 of 2")


def test_find_leaves_a_comparison_so_that_its_matches_show(user, command):
    user.ask("Which?")
    command("Compare with another model…", "maker/cached")
    user.wait_for_replies()
    assert not user.transcript.isVisible()
    command("Find in this chat")
    assert user.transcript.isVisible()
