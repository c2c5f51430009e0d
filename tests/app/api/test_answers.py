import json

import openai
import pytest

from engine.chat.prompt import PromptTooLongError
from engine.errors import DunnockError
from engine.events import Finished, Progress, Reasoning, ToolCall

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
OSLO = ToolCall("a1", "weather", {"city": "Oslo"}, "raw")
KYOTO = ToolCall("b2", "weather", {"city": "京都"}, "raw")


def test_the_loaded_model_is_listed(client):
    assert [each.id for each in client.models.list()] == ["maker/pear"]
    assert client.models.retrieve("maker/pear").id == "maker/pear"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("fig")


def test_a_whole_reply(ask, model):
    model.will_reply(Progress("prompt", 0, 9), Reasoning("h"), Reasoning("m"), "Grü", "ße")
    completion = ask()
    [choice] = completion.choices
    assert (choice.message.content, choice.message.reasoning_content) == ("Grüße", "hm")
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    usage = completion.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (200, 51, 251)


def test_a_stream(ask, model):
    model.will_reply(Reasoning("hm"), "one\n\n", "data: \u2028two")
    *chunks, last = ask(stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks]
    assert deltas == [
        {"role": "assistant", "content": ""},
        {"reasoning_content": "hm"},
        {"content": "one\n\n"},
        {"content": "data: \u2028two"},
        {},
    ]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert (last.choices, last.usage.total_tokens) == ([], 251)
    assert all(chunk.choices for chunk in ask(stream=True))


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_are_handed_back(ask, client, model, stream):
    model.will_reply(OSLO, KYOTO, Finished("tool_calls"))
    if stream:
        with client.chat.completions.stream(model="maker/pear", messages=HI, tools=TOOLS) as events:
            [choice] = events.get_final_completion().choices
    else:
        [choice] = ask(tools=TOOLS).choices
    calls = [(call.id, json.loads(call.function.arguments)) for call in choice.message.tool_calls]
    assert calls == [("a1", {"city": "Oslo"}), ("b2", {"city": "京都"})]
    assert choice.finish_reason == "tool_calls"
    assert len(model.requests) == 1


def test_one_call_when_parallel_calls_are_off(ask, model):
    model.will_reply(OSLO, KYOTO, Finished("tool_calls"))
    [call] = ask(tools=TOOLS, parallel_tool_calls=False).choices[0].message.tool_calls
    assert call.id == "a1"


def test_a_call_that_misses_its_schema_is_left_to_the_client_to_judge(ask, model):
    model.will_reply(ToolCall("a1", "weather", {"city": 7}, "", "No text"), Finished("tool_calls"))
    [choice] = ask(tools=TOOLS).choices
    [call] = choice.message.tool_calls
    assert (call.function.arguments, choice.finish_reason) == ('{"city": 7}', "tool_calls")


@pytest.mark.parametrize(
    ("name", "arguments", "strict"),
    [("wether", {"city": "Oslo"}, False), ("weather", {}, False), ("weather", {"city": 7}, True)],
)
def test_other_faulty_calls_come_as_text(ask, model, name, arguments, strict):
    model.will_reply(ToolCall("a1", name, arguments, "<call>", "Faulty"), Finished("tool_calls"))
    tool = {"type": "function", "function": {"name": "weather", "strict": strict}}
    [choice] = ask(tools=[tool]).choices
    assert (choice.message.content, choice.message.tool_calls) == ("<call>", None)
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize("reason", ["length", "context", "loop"])
def test_a_reply_that_was_cut_says_so(ask, model, reason):
    model.will_reply("half", Finished(reason))
    assert ask().choices[0].finish_reason == "length"


def test_the_options_reach_the_model(ask, model):
    choice = {"type": "function", "function": {"name": "weather"}}
    schema = {"type": "array"}
    ask(
        messages=[
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": t} for t in ("a", "b")]},
        ],
        tools=TOOLS,
        tool_choice=choice,
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        stop="END",
        seed=-1,
        temperature=0,
        max_completion_tokens=7,
        reasoning_effort="none",
        frequency_penalty=0.5,
        n=1,
        user="me",
    )
    [request] = model.requests
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "a\nb"},
    ]
    assert (request.tools, request.tool_choice, request.response_schema) == (TOOLS, choice, schema)
    assert request.sampling == {"temperature": 0, "frequency_penalty": 0.5, "seed": 2**64 - 1}
    assert (request.stop_strings, request.max_tokens, request.thinking) == (["END"], 7, False)
    assert not request.may_drop_messages


def test_a_limit_of_minus_one_is_none(ask, model):
    ask(max_tokens=-1)
    assert model.requests[0].max_tokens is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_and_an_unknown_model_are_errors(ask, model, stream):
    model.will_reply(PromptTooLongError(2000, 1000))
    with pytest.raises(openai.BadRequestError, match="2,000") as long:
        ask(stream=stream)
    with pytest.raises(openai.NotFoundError, match="maker/pear") as unknown:
        ask(stream=stream, model="gpt-4o")
    assert (long.value.code, unknown.value.code) == ("context_length_exceeded", "model_not_found")
    assert model.opened == ["maker/pear"]


def test_a_failure_in_the_middle_is_not_passed_off_as_an_ending(ask, model):
    for _ in range(2):
        model.will_reply("half", DunnockError("The logits are NaN."))
    with pytest.raises(openai.InternalServerError, match="NaN"):
        ask()
    heard = []
    with pytest.raises(openai.APIError, match="NaN"):
        for chunk in ask(stream=True):
            heard.append(chunk.choices[0].delta.content)
    assert heard == ["", "half"]
