"""Against the real llama-server, with Granite 4.0 350M, when it is on PATH."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress

import httpx2
import pytest

from app.chats.options import ChatOptions
from app.chats.store import ChatStore
from app.opening import model_opener
from app.remote.adding import add_server
from app.remote.model import open_remote
from app.settings import Settings
from app.turn import Assistant
from app.worker import Worker
from engine.errors import DunnockError
from engine.events import Notice, Text, ToolCall
from engine.protocol import ChatRequest
from engine.stopping import StopFlag
from tests.support.granite_gguf import write_granite
from tests.support.scripted_model import joined

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server"),
]
KEY = "open-sesame"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": CITY}


@pytest.fixture(scope="module")
def llama(published_model, tmp_path_factory):
    gguf = tmp_path_factory.mktemp("llama") / "granite.gguf"
    write_granite(published_model("ibm-granite/granite-4.0-350m"), gguf)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -t 1 -c 1024 -np 1 --jinja"
    command = ["llama-server", "-m", gguf, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        process.url = f"http://127.0.0.1:{port}"
        while True:
            assert process.poll() is None
            with suppress(httpx2.TransportError):
                if httpx2.get(f"{process.url}/health", trust_env=False).is_success:
                    break
            time.sleep(0.1)
        yield process
        process.kill()
    gguf.unlink()


@pytest.fixture
def granite(llama):
    add_server("lab", llama.url, KEY, StopFlag())
    return open_remote("remote:lab", Settings(), StopFlag())


def reply(model, *messages, **options):
    request = ChatRequest(messages, sampling={"temperature": 0}, **{"max_tokens": 40} | options)
    return list(model.reply(request, StopFlag()))


def user(text):
    return {"role": "user", "content": text}


def test_a_wrong_key(llama):
    with pytest.raises(DunnockError, match="lab refused the key"):
        add_server("lab", llama.url, "wrong", StopFlag())


def test_a_reply_and_its_continuation(granite):
    events = reply(granite, user("What is the capital of France?"))
    assert "Paris" in joined(events) and events[-1].usage.prompt_tokens > 10
    assert granite.info.context_length == 1024
    begun = {"role": "assistant", "content": "One, two,"}
    events = reply(granite, user("Count to five."), reply_so_far=begun, max_tokens=2)
    assert (joined(events), events[-1].reason) == (" three,", "length")


def test_a_tool_is_called_and_its_result_is_used(granite):
    question, tools = (
        user("What is the weather in Oslo?"),
        [{"type": "function", "function": WEATHER}],
    )
    [call] = [e for e in reply(granite, question, tools=tools) if isinstance(e, ToolCall)]
    assert (call.name, call.arguments, call.error) == ("get_weather", {"city": "Oslo"}, "")
    function = {"name": call.name, "arguments": call.arguments}
    made = [{"id": call.id, "type": "function", "function": function}]
    result = {"role": "tool", "tool_call_id": call.id, "content": json.dumps({"celsius": 17})}
    asked = {"role": "assistant", "content": "", "tool_calls": made}
    assert "17" in joined(reply(granite, question, asked, result, tools=tools))


def test_the_apps_own_tools(granite):
    options = ChatOptions(sampling={"temperature": 0}, max_tokens=60, tools=True)
    with closing(ChatStore()) as store, closing(Worker(model_opener(Settings))) as worker:
        assistant = Assistant(store, worker, granite.info.name, options=options)
        turn = assistant.ask(None, None, "Use the calculator: 123 * 45")
        list(turn.job.follow())
        message = store.message(turn.reply.id).message
    assert [call.text for call in message.calls] == ["5535"]
    assert "5535" in message.text.replace(",", "")


def test_a_chat_that_outgrows_the_context(granite):
    earlier = user("plum " * 1200), {"role": "assistant", "content": "Noted."}
    events = reply(granite, *earlier, user("Say hello."), max_tokens=2)
    assert "2 oldest messages" in joined(events, Notice) and joined(events)


def test_the_text_is_kept_when_the_server_dies(granite, llama):
    """Last, since it ends the server."""
    with closing(ChatStore()) as store, closing(Worker(model_opener(Settings))) as worker:
        turn = Assistant(store, worker, granite.info.name).ask(None, None, "Tell a long story.")
        heard = []
        for event in turn.job.follow():
            heard += [event] if isinstance(event, Text) else []
            if len(heard) == 3:
                llama.kill()
        stored = store.message(turn.reply.id)
    assert stored.message.text == joined(heard) != ""
    assert stored.outcome.ending == "failed" and "was lost" in stored.outcome.error
