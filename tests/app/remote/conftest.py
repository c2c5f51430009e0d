from contextlib import closing

import pytest

from app.remote.adding import add_server
from app.remote.model import open_remote
from app.settings import Settings
from engine.stopping import StopFlag
from tests.support.serving import PlayedServer


@pytest.fixture
def server():
    with closing(PlayedServer()) as server:
        yield server


@pytest.fixture
def remote(server):
    add_server("lab", server.url, "", StopFlag())
    return open_remote("remote:lab/pear", Settings(), StopFlag())
