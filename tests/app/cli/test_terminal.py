"""The command as a process of its own, on a terminal or in a pipeline."""

import os
import select
import signal
import subprocess
import sys
import time

import pytest

pty = pytest.importorskip("pty")

SCRIPTED = """
from app.cli import main, run
from engine.errors import DunnockError
from engine.events import *
from tests.support.scripted_model import Gate, ScriptedModel

model = ScriptedModel()
run.model_opener = lambda _: model.open
{script}
try:
    main()
finally:
    import sys
    print([[m["content"] for m in r.messages] for r in model.requests], file=sys.stderr)
"""


def command(script, *arguments):
    return [sys.executable, "-c", SCRIPTED.format(script=script), "run", "pear", *arguments]


class Terminal:
    def __init__(self, script, *arguments):
        self._end, theirs = pty.openpty()
        self.process = subprocess.Popen(
            command(script, *arguments), stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        self._unread = b""

    def type(self, text):
        os.write(self._end, text.encode())

    def read_through(self, text):
        deadline = time.monotonic() + 30
        while text.encode() not in self._unread:
            waited = select.select([self._end], [], [], max(0, deadline - time.monotonic()))
            assert waited[0], self._unread
            self._unread += os.read(self._end, 4096)
        seen, _, self._unread = self._unread.partition(text.encode())
        return seen.decode() + text

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._end)


@pytest.fixture
def terminal(request, monkeypatch):
    def start(script, *arguments):
        started = Terminal(script, *arguments)
        request.addfinalizer(started.close)
        return started

    monkeypatch.chdir(request.config.rootpath)
    monkeypatch.setenv("TERM", "xterm")
    return start


def test_a_chat_survives_ctrl_c_and_a_failure(terminal):
    chat = terminal(
        "model.will_reply('half', Gate()); model.will_reply(DunnockError('Too long.'))",
    )
    chat.read_through(">>> ")
    chat.type("one\n")
    chat.read_through("half")
    chat.process.send_signal(signal.SIGINT)
    for line in ["two", '"""a', 'b"""', "/clear", "three", "/exit"]:
        chat.read_through("... " if line == 'b"""' else ">>> ")
        chat.type(f"{line}\n")
    sent = [["one"], ["one", "half", "two"], ["one", "half", "a\nb"], ["three"]]
    assert str(sent) in chat.read_through("]]")
    assert chat.process.wait(10) == 0


def test_ctrl_c_ends_a_single_reply(terminal):
    reply = terminal("model.will_reply('half', Gate())", "Hi")
    reply.read_through("half")
    reply.process.send_signal(signal.SIGINT)
    reply.read_through("]]")
    assert reply.process.wait(10) == 130


def test_model_text_cannot_steer_the_terminal(terminal):
    script = r"model.will_reply(Reasoning('\x1b[5m'), Notice('\x1b[5m'), '\x1b', '[5m\x9b\r[red]x')"
    screen = terminal(script, "Hi").read_through("]]")
    assert "\x1b[5m" not in screen
    assert screen.count("␛[5m") == 3
    assert "␛[5m\ufffd[red]x" in screen


def test_the_heartbeat_stays_out_of_the_reply(terminal):
    screen = terminal("model.will_reply('one ', Rate(9), 'two')", "Hi").read_through("]]")
    assert "one \x1b[22;2t\x1b]2;9.0 tokens/s\x07two\r\n" in screen
    assert "[51 tokens, 25.0 tokens/s]" in screen


def test_utf8_whatever_the_locale(request):
    result = subprocess.run(
        command(r"model.will_reply('\U0001f994')"),
        input="猫".encode(),
        capture_output=True,
        cwd=request.config.rootpath,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert result.stdout.decode() == "🦔\n"
    assert result.stderr.decode().splitlines()[1:] == ["[['猫']]"]


def test_a_closed_pipe_is_quiet_and_stops_the_reply(request):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        command("model.will_reply('half', Gate())", "Hi"),
        stdin=subprocess.DEVNULL,
        stdout=writer,
        stderr=subprocess.PIPE,
        cwd=request.config.rootpath,
        timeout=30,
    )
    os.close(writer)
    assert result.stderr.splitlines()[1:] == [b"[['Hi']]"]


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_stream_counts_as_empty(request, closed):
    script = "model.will_reply(Notice('Careful.'), 'fig')"
    result = subprocess.run(
        ["sh", "-c", f'exec "$@" {closed}', "sh", *command(script, "Hi")],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=request.config.rootpath,
        timeout=30,
    )
    assert (result.returncode, result.stdout) == (0, b"" if closed == ">&-" else b"fig\n")
