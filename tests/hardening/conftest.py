import json
import subprocess
import sys
from contextlib import closing

import pytest

from app.chats.store import ChatStore
from tests.support.talking import talking_copy
from tests.support.window_process import WindowProcess


@pytest.fixture
def dunnock_home(dunnock_home, monkeypatch):
    (home := dunnock_home / "Zoë's 文件 [#1?] 100%").mkdir()
    monkeypatch.setenv("DUNNOCK_HOME", str(home))
    return home


@pytest.fixture
def tiny(tmp_path, monkeypatch, dunnock_home):
    """A model whose replies are short, on a computer with no keyring and no other models."""
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DUNNOCK_THREADS", "1")
    folder = talking_copy("qwen3", tmp_path / "Müller's 模型 #1 (50%)")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(0, 96, 4)]}))
    return folder


@pytest.fixture
def open_window(tiny):
    windows = []

    def open_window(*wrapper):
        windows.append(WindowProcess(tiny, wrapper))
        return windows[-1]

    yield open_window
    for window in windows:
        window.process.kill()
        window.process.wait()


@pytest.fixture
def run(tiny):
    def run(*wrapper, prompt="Hello"):
        command = [*wrapper, sys.executable, "-m", "app", "run", tiny, prompt, "--seed", "1"]
        return subprocess.run(command, capture_output=True, text=True, input="", timeout=120)

    return run


@pytest.fixture
def questions():
    """Each stored question, with how its reply ended."""

    def questions():
        with closing(ChatStore()) as store:
            ids = [each for chat in reversed(store.chats()) for each in store.branch(chat.id)]
            stored = list(map(store.message, ids))
        pairs = zip(stored[::2], stored[1::2], strict=True)
        return {question.message.text: reply.outcome.ending for question, reply in pairs}

    return questions
