from contextlib import closing

import pytest

from app.chats.store import ChatStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zoë 山田 #1 %20" / "chats.sqlite3"


@pytest.fixture
def store(path):
    with closing(ChatStore(path)) as store:
        yield store
