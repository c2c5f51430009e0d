import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from app.chats.search import search
from app.chats.store import ChatStore
from app.chats.transfer import importing
from app.chats.transfer.dunnock_json import to_json
from app.chats.transfer.exporting import export_chats
from app.chats.transfer.importing import Imported, import_chats
from app.chats.transfer.markdown import to_markdown
from app.chats.transfer.portable import PortableChat, PortableMessage, read_chat
from engine.chat.messages import Message, TextPart
from engine.errors import DunnockError
from engine.stopping import StopFlag
from tests.support.chats import exchange, texts, titles


@pytest.fixture
def sample(pytestconfig):
    folder = pytestconfig.rootpath / "tests" / "fixtures" / "chats"
    return lambda name: json.loads((folder / name).read_bytes())


@pytest.fixture
def bring(store, tmp_path):
    def bring(document):
        file = tmp_path / "export.json"
        file.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        return import_chats(store.database, file, StopFlag())

    return bring


def whole(store):
    return [read_chat(store.database, chat.id) for chat in store.chats()]


def _within(old, new):
    """Whether `new` has all that `old` has. A later version adds fields."""
    if isinstance(old, dict):
        return all(name in new and _within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_within, old, new))
    return old == new


def test_our_json_brings_back_everything_and_only_once(store, bring, sample, tmp_path):
    assert bring(sample("version-1.json")) == Imported(2, 0, [])
    file = tmp_path / "again.json"
    export_chats(store, [chat.id for chat in store.chats()], file, to_json)
    again = json.loads(file.read_bytes())
    assert _within(sample("version-1.json")["chats"], again["chats"])
    with closing(ChatStore(tmp_path / "other.sqlite3")) as other:
        exchange(other, "shifts", "the ids")
        import_chats(other.database, file, StopFlag())
        assert import_chats(other.database, file, StopFlag()) == Imported(0, 2, [])
        assert whole(other)[1:] == whole(store)


def test_chatgpt_gives_turns_branches_and_reasoning(store, bring, sample):
    assert bring(sample("conversations.json")) == Imported(1, 0, [])
    (chat,) = store.chats()
    assert (chat.title, chat.updated_at) == ("Tides in Łódź?", 1700000900)
    assert texts(store, chat.id) == ["Why are there tides?", "The moon pulls."]
    reply = store.message(store.branch(chat.id)[-1])
    assert reply.message.reasoning == "Think of the moon."
    assert store.message(store.versions(reply)[1]).message.text == "Gravity."
    assert search(store.database, "gravity")[0].chat_id == chat.id


def test_a_later_export_adds_only_what_is_new(store, bring, sample):
    bring(document := sample("conversations.json"))
    store.rename(store.chats()[0].id, "My name")
    message = {"author": {"role": "user"}, "content": {"parts": ["half \ud83e"]}}
    document[0]["mapping"]["more"] = {"parent": "answer", "message": message}
    document[0] |= {"current_node": "more", "update_time": 1700001000}
    assert bring(document) == Imported(1, 0, [])
    (chat,) = whole(store)
    assert (chat.title, len(chat.messages), chat.branch()[-1].message.text) == (
        "My name",
        4,
        "half ?",
    )


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"", "not valid JSON"),
        (b'[{"mapping": {', "not valid JSON"),
        (b"\x89PNG\xff", "not valid JSON"),
        (b"[" * 200_000, "nested more than 64"),
        (b" " * 1_000_001, "limit of 1 MB"),
        ({"name": "a package"}, "neither"),
        ({"format": "dunnock-chats", "version": 3}, "newer version"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_export_is_refused_with_its_cause(bring, monkeypatch, document, cause):
    monkeypatch.setattr(importing, "MAX_MEGABYTES", 1)
    with pytest.raises(DunnockError, match=f"export.json cannot be imported: .*{cause}"):
        bring(document)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda chat: chat.update(updated_at=1e18), "updated_at"),
        (lambda chat: chat.update(leaf=99), "leaf"),
        (lambda chat: chat.update(options={"sampling": {"top_p": 7}}), "options"),
        (lambda chat: chat.update(extra=json.loads("[" * 70 + "]" * 70)), "nested"),
        (lambda chat: chat["messages"][0].update(parent=0), "parent"),
        (lambda chat: chat["messages"][0].update(role="wizard"), "role"),
        (lambda chat: chat["messages"][0]["parts"][0].update(kind="film"), "film"),
        (lambda chat: chat["messages"][1]["outcome"]["usage"].update(prompt_tokens="x"), "tokens"),
    ],
)
def test_a_bad_chat_is_named_and_the_rest_are_imported(store, bring, sample, spoil, cause):
    document = sample("version-1.json")
    spoil(document["chats"][1])
    (problem,) = bring(document).problems
    assert problem.startswith("Chat 2 in export.json")
    assert cause in problem
    assert titles(store) == [document["chats"][0]["title"]]


def test_messages_that_form_a_loop_are_refused(bring, sample):
    document = sample("conversations.json")
    document[0]["mapping"]["question"]["parent"] = "answer"
    assert "their own ancestors" in bring(document).problems[0]


def markdown_of(*sources):
    messages = [
        PortableMessage(index - 1 if index else None, 0, Message("assistant", (TextPart(text),)))
        for index, text in enumerate(sources)
    ]
    return "".join(to_markdown([PortableChat("", "<i>", 0, 0, messages, len(messages) - 1)]))


def test_markdown_keeps_code_and_shows_tags_and_images_as_text():
    source = 'Vec<Pear> `a<b>` ![c](http://127.0.0.1/p.png)\n\n```\n<pear id="1"/>'
    page = MarkdownIt().render(markdown_of(source, "**next**"))
    for shown in (
        "&lt;i&gt;",
        "Vec&lt;Pear&gt;",
        "<code>a&lt;b&gt;</code>",
        "&lt;pear id",
        "<strong>",
    ):
        assert shown in page
    assert "<img" not in page


PIECES = ["`", "```", "\n", "\n\n", "<img>", "![a](b)", "![r]", "[r]: u", "\\", "> ", "- ", "    "]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=2, max_size=3))
def test_no_markdown_export_holds_a_live_image(sources):
    assert "<img" not in MarkdownIt().render(markdown_of(*sources))


def test_a_failed_export_leaves_the_earlier_file(store, tmp_path):
    file = tmp_path / "chat.json"
    file.write_text("earlier")
    with pytest.raises(DunnockError, match="deleted"):
        export_chats(store, [7], file, to_json)
    assert file.read_text() == "earlier"
    with pytest.raises(DunnockError, match="Cannot export to"):
        export_chats(store, [], tmp_path / "missing" / "chat.json", to_json)
