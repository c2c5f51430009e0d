import pytest

from tests.support.scripted_model import call
from tests.support.tools import plain_shell  # noqa: F401


@pytest.fixture
def equipped(user):
    """A user who has turned tools on."""
    user.wait(lambda: not user.services.model.is_loading)
    composer = user.window.chat.composer
    composer.tools.click()
    return user


@pytest.fixture
def read(equipped, model, tmp_path):
    """Has the model read a file with this content, and opens the result."""
    (folder := tmp_path / "files").mkdir()
    equipped.services.toolbox.grant(folder)

    def read(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        model.will_reply(call("read_file", path=name))
        equipped.send("Read it")
        equipped.wait(lambda: equipped.buttons("Allow once"))
        equipped.click("Allow once")
        equipped.wait_for_replies()
        equipped.click("Call of read_file")
        tabs = equipped.window.chat.calls.viewer.tabs
        equipped.wait(lambda: tabs.current != "Result")
        return tabs

    return read
