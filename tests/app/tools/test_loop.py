import json
from dataclasses import replace

import pytest

from app.chats.options import ChatOptions
from app.tools import loop
from app.tools.choices import choices_file
from engine.chat.messages import NoticePart
from engine.errors import DunnockError
from engine.events import Finished, Reasoning, ToolCall
from tests.support.scripted_model import Gate, call, last_request
from tests.support.tools import finish, until_state, use

SUM = call("calculator", expression="6*7")
READ = call("read_file", path="notes.txt")


def notices(reply):
    return " ".join(part.text for part in reply.message.parts if isinstance(part, NoticePart))


def test_tools_start_off(assistant, model):
    finish(assistant, replace(assistant, options=ChatOptions()).ask(None, None, "hi"))
    assert model.requests[0].tools is None


def test_results_go_back_in_openai_form_and_stay_in_later_turns(assistant, model):
    other = call("calculator", expression="1/0")
    model.will_reply(Reasoning("hm"), "Let me see.", SUM, "\n", other)
    model.will_reply("It is 42.")
    reply = finish(assistant, assistant.ask(None, None, "six sevens"))
    assert reply.message.text == "Let me see.\n\nIt is 42."
    assert [one.state for one in reply.message.calls] == ["done", "failed"]
    _, asked, first, second = model.requests[1].messages
    assert asked["reasoning_content"] == "hm"
    assert asked["tool_calls"][0] == {
        "id": SUM.id,
        "type": "function",
        "function": {"name": "calculator", "arguments": '{"expression": "6*7"}'},
    }
    assert (first["role"], first["tool_call_id"], first["content"]) == ("tool", SUM.id, "42")
    assert (second["tool_call_id"], second["content"][:6]) == (other.id, "Error:")
    finish(assistant, assistant.ask(reply.chat_id, reply.id, "sure?"))
    assert model.requests[2].messages[:4] == model.requests[1].messages
    assert last_request(model)[4:] == [("assistant", "It is 42."), ("user", "sure?")]


@pytest.mark.parametrize(
    "bad",
    [
        ToolCall("a", "calculator", {"expression": "6*7"}, "<tool_call>{", "It was cut off."),
        call("format_disk"),
        call("calculator", formula="6*7"),
    ],
)
def test_a_bad_call_is_not_run_and_goes_back_as_an_error(assistant, model, bad):
    used = use(assistant, model, bad)
    assert (used.state, used.raw, used.seconds) == ("failed", bad.raw, 0)
    assert last_request(model)[-1][1].startswith("Error: ")


def test_once_and_deny_ask_again_and_always_does_not(assistant, model, toolbox, folder):
    denied = use(assistant, model, READ, "deny")
    assert denied.state == "denied"
    assert "Otter" not in json.dumps(model.requests[-1].messages)
    assert "Otter" in use(assistant, model, READ, "once").text
    assert "Otter" in use(assistant, model, READ, "always").text
    assert "Otter" in use(assistant, model, READ).text
    use(assistant, model, call("list_folder"), "deny")
    toolbox.grant(folder.parent)
    use(assistant, model, READ, "deny")


def test_a_second_click_does_not_approve_the_next_call(assistant, model, folder):
    model.will_reply(READ, READ)
    turn = assistant.ask(None, None, "go")
    until_state(turn, "asking")
    turn.decide(0, "once")
    turn.decide(0, "once")
    assert [c.state for c in finish(assistant, turn, "deny").message.calls] == ["done", "denied"]


def test_a_folder_revoked_during_the_question_is_not_read(assistant, model, toolbox, folder):
    model.will_reply(READ)
    turn = assistant.ask(None, None, "go")
    until_state(turn, "asking")
    toolbox.revoke(str(folder))
    turn.decide(0, "once")
    assert finish(assistant, turn).message.calls[0].state == "failed"


def test_an_approval_holds_up_no_other_chat_and_stop_ends_it(assistant, model, folder):
    model.will_reply("Reading.", READ, SUM)
    turn = assistant.ask(None, None, "go")
    until_state(turn, "asking")
    assert finish(assistant, assistant.ask(None, None, "other")).message.text == "OK"
    turn.job.stop()
    reply = finish(assistant, turn)
    assert (reply.outcome.ending, reply.message.text) == ("cancelled", "Reading.")
    assert [one.state for one in reply.message.calls] == ["stopped", "stopped"]
    finish(assistant, assistant.ask(reply.chat_id, reply.id, "never mind"))
    roles = [role for role, content in last_request(model) if content]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]


def test_stop_does_not_wait_for_the_reply_ahead_of_a_round(assistant, model, folder):
    model.will_reply(READ)
    model.will_reply(gate := Gate())
    turn = assistant.ask(None, None, "go")
    until_state(turn, "asking")
    assistant.ask(None, None, "other")
    gate.reached.wait()
    turn.decide(0, "once")
    until_state(turn, "done")
    turn.job.stop()
    assert finish(assistant, turn).outcome.ending == "cancelled"


def test_a_reply_that_is_cut_short_runs_nothing_and_can_be_continued(assistant, model):
    model.will_reply(SUM, Finished("length"))
    cut = finish(assistant, assistant.ask(None, None, "go"))
    assert (cut.outcome.ending, cut.message.calls[0].state) == ("length", "stopped")
    assert finish(assistant, assistant.resume(cut)).message.text == "OK"
    assert last_request(model)[-1][0] == "tool"


def test_a_turn_has_limits_on_rounds_and_calls(assistant, model):
    model.will_reply(*[SUM] * (loop.MAX_CALLS_IN_A_ROUND + 1))
    for _ in range(loop.MAX_ROUNDS + 5):
        model.will_reply(SUM)
    reply = finish(assistant, assistant.ask(None, None, "go"))
    assert [r.tool_choice for r in model.requests] == ["auto"] * loop.MAX_ROUNDS + ["none"]
    states = [one.state for one in reply.message.calls]
    assert states.count("done") == loop.MAX_CALLS_IN_A_ROUND + loop.MAX_ROUNDS - 1
    assert "limit of 10 rounds" in notices(reply)


def test_results_are_fitted_to_the_context_and_kept_whole(assistant, model, folder):
    (folder / "notes.txt").write_text(whole := "many words here\n" * 50_000)
    model.will_reply(READ, READ)
    model.will_reply(READ)
    reply = finish(assistant, assistant.ask(None, None, "go"), "always")
    assert 400 < model.measure(model.requests[-1], None).tokens <= 750
    given = [content for role, content in last_request(model) if role == "tool"]
    assert given == [one.text for one in reply.message.calls]
    for one in reply.message.calls:
        assert one.is_cut and one.text.endswith("of 800000 characters.]")
        assert assistant.store.output(reply.chat_id, one).text == whole


def test_running_again_branches_from_the_edited_call(assistant, model, folder):
    model.will_reply("First.", SUM, READ)
    model.will_reply(call("clock"))
    old = finish(assistant, assistant.ask(None, None, "go"), "deny")
    new = finish(assistant, assistant.run_again(old, 1, '{"path": "notes.txt", "first_line": 2}'))
    assert [one.text for one in new.message.calls] == ["42", "The Otter sleeps\n"]
    assert new.message.text == "First.\n\nOK"
    assert assistant.store.versions(old) == [old.id, new.id]
    assert assistant.store.message(old.id) == old
    wrong = finish(assistant, assistant.run_again(old, 0, '{"sum": "1"}'))
    assert "'expression' is a required property" in wrong.message.calls[0].text
    with pytest.raises(DunnockError, match="not valid JSON"):
        assistant.run_again(old, 0, "{")


def test_a_model_without_tools_says_so_and_answers(assistant, model):
    model.info = replace(model.info, supports_tools=False)
    reply = finish(assistant, assistant.ask(None, None, "go"))
    assert (notices(reply), reply.message.text) == (loop.NO_TOOLS, "OK")
    assert model.requests[0].tools is None


def test_a_tool_that_is_switched_off_is_neither_offered_nor_run(assistant, model, toolbox):
    toolbox.switch("/calculator", False)
    assert use(assistant, model, SUM).state == "failed"
    assert [t["function"]["name"] for t in model.requests[0].tools] == ["clock", "fetch_page"]


def test_a_damaged_file_of_choices_is_named_and_left_alone(assistant, toolbox):
    choices_file().parent.mkdir(parents=True)
    choices_file().write_text('{"folders": [7]}')
    assert "tools.json" in finish(assistant, assistant.ask(None, None, "go")).outcome.error
    with pytest.raises(DunnockError):
        toolbox.switch("/clock", False)
    assert choices_file().read_text() == '{"folders": [7]}'
