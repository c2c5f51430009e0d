from contextlib import closing
from dataclasses import replace

import pytest

from app.chats.options import ChatOptions
from app.chats.store import ChatStore
from app.remote.adding import add_server
from app.remote.model import open_remote
from app.settings import Settings
from app.turn import Assistant
from app.worker import Worker
from engine.chat.messages import AttachmentPart, Message, TextPart
from engine.errors import DunnockError
from engine.stopping import StopFlag
from tests.support.scripted_model import ScriptedModel
from tests.support.serving import PlayedServer, delta


class Chat:
    """A chat whose user gives the same answer to every request for consent."""

    def __init__(self, store, worker):
        self.store = store
        self.local = Assistant(store, worker, "scripted")
        self.remote = replace(self.local, model_name="remote:lab/pear", consent=self._answer)
        self.agrees, self.asked, self.last = True, [], None

    def ask(self, assistant, question):
        place = (self.last.chat_id, self.last.id) if self.last else (None, None)
        return self.finish(assistant.ask(*place, question))

    def finish(self, turn):
        list(turn.job.follow())
        self.last = self.store.message(turn.reply.id)
        return self.last

    def _answer(self, disclosure):
        self.asked.append((disclosure.messages, list(disclosure.file_names)))
        return self.agrees


@pytest.fixture
def chat(remote):
    def open_model(name, report, stop):
        return ScriptedModel() if name == "scripted" else open_remote(name, Settings(), stop)

    with closing(ChatStore()) as store, closing(Worker(open_model)) as worker:
        yield Chat(store, worker)


def with_file(question, text="plum"):
    return Message("user", (AttachmentPart(text, "diary.txt"), TextPart(question)))


def test_a_chat_that_begins_remote_is_never_asked(chat, server):
    chat.ask(chat.remote, "One")
    chat.finish(chat.remote.retry(chat.ask(chat.remote, "Two")))
    chat.finish(chat.remote.resume(chat.last))
    # One request for each reply, and so none for a title.
    assert (chat.asked, len(server.bodies)) == ([], 4)


@pytest.mark.parametrize(
    ("act", "disclosed"),
    [
        (lambda chat: chat.ask(chat.remote, "Next"), (2, [])),
        (lambda chat: chat.remote.retry(chat.last), (1, [])),
        (lambda chat: chat.remote.resume(chat.last), (2, [])),
        (lambda chat: chat.remote.ask(None, None, with_file("Read")), (0, ["diary.txt"])),
        (
            lambda chat: chat.remote.ask(None, None, with_file("Summarize", "plum " * 9000)),
            (0, ["diary.txt"]),
        ),
    ],
)
def test_a_refusal_sends_and_stores_nothing(chat, server, act, disclosed):
    first = chat.ask(chat.local, "Private")
    before = chat.store.branch(first.chat_id), len(chat.store.chats())
    chat.agrees = False
    server.headers.clear()
    with pytest.raises(DunnockError, match="Nothing was sent to lab"):
        act(chat)
    assert (chat.asked, server.headers) == ([disclosed], [])
    assert (chat.store.branch(first.chat_id), len(chat.store.chats())) == before


def test_it_asks_again_only_for_what_the_server_has_not_had(chat):
    chat.ask(chat.local, "One")
    chat.ask(chat.remote, "Two")
    chat.ask(chat.remote, "Three")
    assert chat.asked == [(2, [])]
    before = chat.ask(chat.local, "Four")
    chat.ask(chat.remote, with_file("Five"))
    chat.finish(chat.remote.ask(before.chat_id, before.id, with_file("Five, edited")))
    chat.ask(chat.remote, with_file("Six", "another text"))
    assert chat.asked[1:] == [(2, ["diary.txt"]), (0, ["diary.txt"])]


def test_consent_is_for_an_address_and_not_for_a_name(chat):
    chat.ask(chat.remote, "One")
    with closing(PlayedServer()) as other:
        add_server("lab", other.url, "", StopFlag())
        chat.ask(chat.remote, "Two")
    assert chat.asked == [(2, [])]


def test_the_text_before_a_lost_connection_is_stored(chat, server):
    server.will_stream(delta(content="half"))
    reply = chat.ask(chat.remote, "One")
    assert (reply.message.text, reply.outcome.ending) == ("half", "failed")


def test_a_remote_models_call_is_run_here_and_its_result_goes_back(chat, server):
    function = {"name": "calculator", "arguments": '{"expression": "6 * 7"}'}
    server.will_stream(delta("tool_calls", tool_calls=[{"id": "c1", "function": function}]))
    reply = chat.ask(replace(chat.remote, options=ChatOptions(tools=True)), "Six sevens?")
    *_, asked, result = server.bodies[1]["messages"]
    assert (asked["tool_calls"][0]["id"], result["tool_call_id"]) == ("c1", "c1")
    assert (result["content"], reply.message.text, chat.asked) == ("42", "OK", [])
