from tests.support.scripted_model import Gate
from ui.read_ahead import DELAY_MILLISECONDS


def drafts(model):
    return [request.messages[-1]["content"] for request in model.read_aheads]


def let_time_pass(user):
    user.qtbot.wait(DELAY_MILLISECONDS + 200)


def test_a_draft_is_read_once_as_the_request_it_becomes(user, model):
    user.ask("Hi")
    user.box.insertPlainText("And then")
    user.wait(lambda: model.read_aheads)
    let_time_pass(user)
    user.ask("")
    let_time_pass(user)
    assert model.read_aheads == [model.requests[-1]]


def test_more_typing_waits_for_the_reading_under_way(user, model):
    model.read_ahead_gate = Gate()
    user.box.insertPlainText("one")
    user.wait(lambda: model.read_aheads)
    user.box.insertPlainText(" two")
    let_time_pass(user)
    assert drafts(model) == ["one"]
    model.read_ahead_gate.open()
    user.wait(lambda: drafts(model) == ["one", "one two"])
    assert model.cancelled_read_aheads == 0


def test_a_different_draft_replaces_the_reading_under_way(user, model):
    model.read_ahead_gate = Gate()
    user.box.insertPlainText("one")
    user.wait(lambda: model.read_aheads)
    user.box.set_text("other")
    user.wait(lambda: drafts(model) == ["one", "other"])
    assert model.cancelled_read_aheads == 1


def test_a_draft_typed_during_a_reply_is_read_after_it(user, model):
    model.will_reply(gate := Gate(), "done")
    user.send("Hi")
    user.box.insertPlainText("next")
    let_time_pass(user)
    gate.open()
    user.wait(lambda: model.read_aheads)
    assert [m["content"] for m in model.read_aheads[0].messages] == ["Hi", "done", "next"]
