"""Kills the window at random moments while it chats, and reports what that lost.

    python -m benchmarks.window_kills [--kills 100] [--seed 0]

It fails if a sent message, or more than the last second of a reply, is lost.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from app.chats.backups import is_sound
from app.chats.recovery import open_store
from app.chats.store import ChatStore


@dataclass
class Losses:
    sent: int = 0
    killed_mid_reply: int = 0
    worst_seconds_of_reply: float = 0.0
    faults: list[str] = field(default_factory=list)


def kill_repeatedly(home: Path, kills: int, seed: int) -> Losses:
    chance, losses, questions = random.Random(seed), Losses(), {}
    path = home / "data" / "chats.sqlite3"
    for _ in range(kills):
        # One in ten dies while it starts.
        reports, killed_at = _run(home, chance.random(), wait_for_a_send=chance.random() > 0.1)
        questions |= {r["reply"]: r["question"] for r in reports if "question" in r}
        store, recovery = open_store(path)
        with closing(store):
            if recovery or not is_sound(path):
                losses.faults.append(f"The file was damaged. {recovery}")
            _check_questions(store, questions, losses)
            _check_replies(store, [r for r in reports if "shown" in r], killed_at, losses)
    losses.sent = len(questions)
    return losses


def _run(home: Path, fraction: float, *, wait_for_a_send: bool) -> tuple[list[dict], float]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.window_victim"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"DUNNOCK_HOME": str(home), "QT_QPA_PLATFORM": "offscreen"},
        stdout=subprocess.PIPE,
    ) as victim:
        try:
            first = victim.stdout.readline() if wait_for_a_send else b""
            time.sleep(fraction * (2 if wait_for_a_send else 0.8))
            if victim.poll() is not None:
                raise RuntimeError("The window ended by itself.")
        finally:
            killed_at = time.time()
            victim.kill()
        *lines, _unfinished = (first + victim.stdout.read()).split(b"\n")
    return [json.loads(line) for line in lines], killed_at


def _check_questions(store: ChatStore, questions: dict[int, str], losses: Losses) -> None:
    for reply_id, question in questions.items():
        if [one.message.text for one in store.history(reply_id)][-2:-1] != [question]:
            losses.faults.append(f"The message {question!r} was lost.")


def _check_replies(store: ChatStore, shown: list[dict], killed_at: float, losses: Losses) -> None:
    stored = {reply: store.message(reply) for reply in {report["reply"] for report in shown}}
    losses.killed_mid_reply += any(one.outcome.ending == "unfinished" for one in stored.values())
    lost = [r["at"] for r in shown if r["shown"] > len(stored[r["reply"]].message.text)]
    seconds = killed_at - min(lost, default=killed_at)
    losses.worst_seconds_of_reply = max(losses.worst_seconds_of_reply, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        losses = kill_repeatedly(Path(home), arguments.kills, arguments.seed)
    print(json.dumps(vars(losses)))
    sys.exit(bool(losses.faults) or losses.worst_seconds_of_reply > 1)


if __name__ == "__main__":
    main()
