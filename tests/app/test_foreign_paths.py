"""Every folder is under a name that a legacy code page cannot spell. Only Windows proves it."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from app.chats.store import ChatStore
from app.chats.transfer.exporting import export_chats
from app.chats.transfer.markdown import to_markdown
from app.library.listing import local_models
from app.opening import model_opener
from app.settings import Settings
from app.turn import Assistant
from app.worker import Worker
from engine.events import Failed, Prompted
from tests.support.checkpoints import copy_of, edit_tensors
from tests.support.scripted import write_text_files

NAME = "orchard/pear"
TEMPLATE = "Grüße 山田: {% for m in messages %}{{ m.content }}{% endfor %}"
VOCABULARY = 288


def published_files(folder: Path) -> dict[str, bytes]:
    def widen(tensors):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            tensors[name] = np.resize(tensors[name], (VOCABULARY, tensors[name].shape[1]))

    config = (copy_of("llama", folder, vocab_size=VOCABULARY) / "config.json").read_bytes()
    edit_tensors(folder, widen)
    write_text_files(folder, TEMPLATE)
    return {path.name: path.read_bytes() for path in folder.iterdir()} | {"config.json": config}


def test_a_model_is_downloaded_exported_and_chatted_with(hub, tmp_path, monkeypatch, request):
    home = Path.home()
    assert home.name == "Zoë 山田 #1"
    (home / "temporary").mkdir(parents=True)
    monkeypatch.setenv("DUNNOCK_HOME", str(home / "dunnock"))
    for variable in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(variable, str(home / "temporary"))
    hub.publish(NAME, published_files(tmp_path / "published"))

    # Where there is no UTF-8 locale, text that is read without an encoding is read wrongly.
    strict = [sys.executable, "-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    command = [*strict, "-m", "app", "run", NAME, "Zoë?", "--max-tokens", "2", "--threads", "1"]
    root = request.config.rootpath
    ran = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True)
    log = ran.stderr.decode(errors="replace")
    assert ran.returncode == 0, log
    ours = tuple(f"{root / package}{os.sep}" for package in ("app", "engine"))
    assert not [line for line in log.splitlines() if line.startswith(ours)]

    hub.go_offline()
    settings = Settings(threads=1, context_length=128)
    assert [entry.name for entry in local_models(settings)] == [NAME]
    with closing(ChatStore()) as store, closing(Worker(model_opener(lambda: settings))) as worker:
        turn = Assistant(store, worker, NAME, "").ask(None, None, "Zoë?")
        events = list(turn.job.follow())
        assert not isinstance(events[-1], Failed), events[-1]
        assert [e.text for e in events if isinstance(e, Prompted)] == ["Grüße 山田: Zoë?"]
        export_chats(store, [turn.reply.chat_id], home / "山田.md", to_markdown)
    assert "Zoë?" in (home / "山田.md").read_text(encoding="utf-8")
    assert list((home / "dunnock" / "cache" / "exports").iterdir())
