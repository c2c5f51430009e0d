import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from app.chats import database
from app.chats.erasing import erase
from app.chats.migrations import MIGRATIONS
from app.chats.records import Outcome
from app.chats.store import ChatStore
from app.folders import data_folder
from engine.chat.messages import AttachmentPart, Message, NoticePart, ReasoningPart, TextPart
from engine.errors import DunnockError
from engine.events import ModelInfo, Usage
from tests.support.chats import exchange, files_holding, texts, titles


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_reply_comes_back_exactly(path):
    parts = (NoticePart("dropped"), ReasoningPart("hmm", 1.5), TextPart("a\0b 🦔\r\n"))
    outcome = Outcome("loop", "", ModelInfo("m", "Llama", "int8", "cpu", 99), Usage(1, 2, 3.0, 4.0))
    with closing(ChatStore(path)) as store:
        reply = store.add_question(None, None, "hi")
        store.save_reply(reply.id, parts, outcome)
    with closing(ChatStore(path)) as store:
        stored = store.message(reply.id)
    assert (stored.message.parts, stored.outcome) == (parts, outcome)


def test_an_edit_is_a_branch_and_the_old_one_can_be_shown_again(store):
    first = exchange(store, "one", "1")
    exchange(store, "two", "2", first.chat_id, first.id)
    edited = exchange(store, "uno", "I", first.chat_id)
    exchange(store, "another chat", "-")
    assert texts(store, first.chat_id) == ["uno", "I"]
    assert store.versions(store.message(edited.parent_id)) == [first.parent_id, edited.parent_id]
    store.show_branch(first.parent_id)
    assert texts(store, first.chat_id) == ["one", "1", "two", "2"]


def test_chats_are_listed_newest_first_with_titles_of_one_line(store):
    older = exchange(store, "Größe\n of  a 100% otter", "large")
    exchange(store, "plums", "ripe")
    assert titles(store) == ["plums", "Größe of a 100% otter"]
    store.rename(older.chat_id, "x" * 500)
    assert titles(store)[1] == "x" * 79 + "…"


@pytest.mark.parametrize(
    ("question", "title"),
    [
        ("Hi", "Hi"),
        ("Hello there! Can you explain how tides work? I never knew.", "Explain how tides work?"),
        ("```py\nx = 1\n```\nWhy is **this** so slow", "Why is this so slow"),
        ("Summarise this report: it has been a long year", "Summarise this report"),
        ("Is Dr. Quince's 3.5 rule sound", "Is Dr. Quince's 3.5 rule sound"),
        ("walnut " * 30, "walnut " * 7 + "walnut…"),
        ("我住在北京市，请推荐几个公园。谢谢", "我住在北京市，请推荐几个公园"),
        (Message("user", (AttachmentPart("a,b", "sums.csv"),)), "sums.csv"),
    ],
)
def test_a_chat_is_named_after_its_first_message(store, question, title):
    store.add_question(None, None, question)
    assert titles(store) == [title]


def test_drafts_and_options_survive_a_restart(path):
    with closing(ChatStore(path)) as store:
        chat_id = exchange(store, "a", "b").chat_id
        for text in ("first", "second"):
            store.save_draft(None, {"text": text})
        store.save_draft(chat_id, {"text": "mine"})
        store.save_chat_options(chat_id, {"thinking": False})
    with closing(ChatStore(path)) as store:
        assert (store.draft(None), store.draft(chat_id)) == ({"text": "second"}, {"text": "mine"})
        assert (store.chat_options(None), store.chat_options(chat_id)) == ({}, {"thinking": False})


def test_a_temporary_chat_works_like_another_and_is_in_no_file(store, path):
    kept = exchange(store, "kept", "yes")
    chat_id = store.start_temporary_chat()
    store.save_draft(chat_id, {"text": "quince"})
    store.save_chat_options(chat_id, {"system_prompt": "quince"})
    first = exchange(store, "quince?", "quince!", chat_id)
    retry = store.add_message(chat_id, first.parent_id, Message("assistant"), Outcome())
    assert store.versions(retry) == [first.id, retry.id]
    store.show_branch(first.id)
    assert texts(store, chat_id) == ["quince?", "quince!"]
    assert (titles(store), texts(store, kept.chat_id)) == (["kept"], ["kept", "yes"])
    assert files_holding(path.parent, "quince") == []


def test_a_deleted_chat_stays_deleted_and_its_ids_are_not_reused(store):
    gone = store.add_question(None, None, "gone")
    store.delete(gone.chat_id)
    erase(store.database, [gone.chat_id])
    kept = exchange(store, "kept", "yes")
    store.save_reply(gone.id, [TextPart("late")], Outcome("stop"))
    assert [chat.title for chat in store.chats()] == ["kept"]
    assert texts(store, kept.chat_id) == ["kept", "yes"]
    with pytest.raises(DunnockError, match="deleted"):
        store.add_question(gone.chat_id, gone.id, "again")


def test_a_very_long_chat_can_be_deleted(store):
    store._database._writer.execute("PRAGMA synchronous = OFF")
    reply = store.add_question(None, None, "start")
    for _ in range(600):
        reply = store.add_question(reply.chat_id, reply.id, "more")
    assert len(store.history(reply.id)) == 1202
    store.delete(reply.chat_id)
    erase(store.database, [reply.chat_id])
    assert store.chats() == store.history(reply.id) == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_chats_are_private_and_in_the_data_folder():
    with closing(ChatStore()) as store:
        exchange(store, "secret", "kept")
        assert {stat.S_IMODE(file.stat().st_mode) for file in data_folder().iterdir()} == {0o600}
    assert stat.S_IMODE(data_folder().stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 999"), "newer version"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "not a Dunnock chat file"),
        (lambda path: path.write_bytes(bytes(8192)), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_untouched(path, spoil, message):
    ChatStore(path).close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(DunnockError, match=message):
        ChatStore(path)
    assert path.read_bytes() == before


def test_a_migration_applies_wholly_or_not_at_all(path, monkeypatch):
    with closing(ChatStore(path)) as store:
        reply = exchange(store, "old", "chat")
    step = "ALTER TABLE chats ADD COLUMN colour"
    monkeypatch.setattr(database, "MIGRATIONS", (*MIGRATIONS, (step, "NONSENSE")))
    with pytest.raises(DunnockError):
        ChatStore(path)
    monkeypatch.setattr(database, "MIGRATIONS", (*MIGRATIONS, (step,)))
    with closing(ChatStore(path)) as store:
        assert texts(store, reply.chat_id) == ["old", "chat"]


@pytest.mark.parametrize(
    ("fault", "cure", "message"),
    [
        ("max_page_count = 1", "max_page_count = 99999", "disk is full"),
        ("query_only = ON", "query_only = OFF", "writable"),
    ],
)
def test_a_failed_write_is_explained_and_leaves_nothing_half_done(store, fault, cure, message):
    exchange(store, "kept", "yes")
    store._database._writer.execute(f"PRAGMA {fault}")
    with pytest.raises(DunnockError, match=message):
        store.add_question(None, None, "long " * 9000)
    assert [chat.title for chat in store.chats()] == ["kept"]
    store._database._writer.execute(f"PRAGMA {cure}")
    assert texts(store, exchange(store, "now", "it works").chat_id) == ["now", "it works"]


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DunnockError, match="Chats cannot be saved in"):
        ChatStore(tmp_path / "file" / "chats.sqlite3")
