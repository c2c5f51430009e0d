"""What a local chat sends, logs and leaves on the disk."""

import os
import re
import shutil
import stat

import pytest

from app.folders import state_folder
from app.tools.choices import Choices, save_choices
from tests.support.chats import files_holding

SECRET = "my diagnosis is otteritis, which nobody else on this computer may know"


@pytest.fixture
def traced(tmp_path):
    """A command's prefix, and a function that gives the kinds of socket that it has made."""
    if not shutil.which("strace") and os.environ.get("CI") != "true":
        pytest.skip("needs strace")
    log = tmp_path / "calls"

    def families():
        calls = log.read_text()
        assert "+++ exited with 0" in calls
        return set(re.findall(r"socket\((AF_\w+)", calls))

    return ["strace", "-f", "--seccomp-bpf", "-e", "trace=%network", "-o", log], families


def test_a_chat_in_the_window_opens_no_connection(open_window, traced, questions):
    wrapper, families = traced
    window = open_window(*wrapper)
    window.ask(SECRET)
    window.close()
    assert questions() == {SECRET: "stop"}
    # Qt makes the socket by which a second launch finds the window, so native code is seen.
    assert families() == {"AF_UNIX"}


def test_nor_does_one_on_the_command_line(run, traced):
    wrapper, families = traced
    assert run(*wrapper).returncode == 0
    assert families() <= {"AF_UNIX"}


@pytest.fixture
def open_umask():
    earlier = os.umask(0)
    yield
    os.umask(earlier)


def test_logs_tell_nothing_and_files_are_private(
    open_window, dunnock_home, open_umask, monkeypatch
):
    for variable in ("DUNNOCK_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(variable, "key-of-the-otter")
    monkeypatch.setenv("DUNNOCK_API_ENABLED", "1")
    monkeypatch.setenv("DUNNOCK_API_PORT", "0")
    save_choices(Choices())
    window = open_window()
    window.ask(SECRET)
    # Too long for the context, so that a failure is logged too.
    window.ask(SECRET * 30)
    log = window.close()
    assert "DEBUG" in log and "otter" not in log

    assert not files_holding(dunnock_home, "key-of-the-otter")
    assert all(name.startswith("chats") for name in files_holding(dunnock_home, "otteritis"))
    made = {path.name for path in dunnock_home.rglob("*")}
    assert made >= {"settings.json", "tools.json", "backups", "crashes", state_folder().name}
    assert list(open_to_others(dunnock_home)) == []


def open_to_others(folder):
    for path in folder.iterdir():
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            yield path
