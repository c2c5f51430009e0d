from contextlib import closing

import pytest

from app.chats.options import ChatOptions
from app.chats.store import ChatStore
from app.tools.toolbox import Toolbox
from app.turn import Assistant
from app.worker import Worker
from tests.support.scripted_model import ScriptedModel
from tests.support.tools import plain_shell  # noqa: F401


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def assistant(model):
    with (
        closing(ChatStore()) as store,
        closing(Worker(model.open)) as worker,
        closing(Toolbox()) as toolbox,
    ):
        yield Assistant(store, worker, "scripted", "", ChatOptions(tools=True), toolbox)


@pytest.fixture
def toolbox(assistant):
    return assistant.toolbox


@pytest.fixture
def folder(tmp_path, toolbox):
    granted = tmp_path / "Zoë 山田 #1"
    granted.mkdir()
    (granted / "notes.txt").write_bytes("\ufeffpears\r\nThe Otter sleeps\r\n".encode())
    toolbox.grant(granted)
    return granted
