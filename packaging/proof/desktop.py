"""A virtual screen outside the root, and the packaged window on it as a user would drive it."""

import os
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from clean_root import CleanRoot
from smoke import require, running

_PAUSE_SECONDS = 2


@contextmanager
def virtual_screen() -> Iterator[None]:
    command = "Xvfb", "-displayfd", "1", "-screen", "0", "1200x860x24", "-nolisten", "tcp"
    with running(command, stdout=subprocess.PIPE) as server:
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
        with running(["openbox"], stdout=subprocess.DEVNULL):
            yield


class Window:
    def __init__(self, root: CleanRoot, results: Path) -> None:
        self._root, self._results = root, results

    @contextmanager
    def opened(self, name: str, *command: str) -> Iterator[None]:
        """Leaves a screenshot and the program's messages under `name`, also after a failure."""
        messages = self._results / f"{name}.log"
        with messages.open("w") as log, running(self._root.as_user(*command), stderr=log) as app:
            try:
                search = "search", "--sync", "--onlyvisible", "--class", "dunnock"
                _xdotool(*search, "windowactivate", "--sync")
                yield
                time.sleep(_PAUSE_SECONDS)
            finally:
                subprocess.run(["import", "-window", "root", self._results / f"{name}.png"])
            self.press("ctrl+q")
            require(app.wait(60) == 0, "the window closes")
        require("Traceback" not in messages.read_text(), "it raised no exception")

    def press(self, keys: str) -> None:
        _xdotool("key", keys)

    def enter(self, text: str) -> None:
        _xdotool("type", "--delay", "40", text)
        self.press("Return")

    def stored(self, query: str) -> str:
        """The first column of a query of the user's chats, a line for each row."""
        chats = self._root.home / ".local/share/dunnock/chats.sqlite3"
        with closing(sqlite3.connect(f"{chats.as_uri()}?mode=ro", uri=True)) as database:
            return "\n".join(str(row[0]) for row in database.execute(query))


def _xdotool(*words: str) -> None:
    subprocess.run(["xdotool", *words], check=True, timeout=90, stdout=subprocess.DEVNULL)
    time.sleep(_PAUSE_SECONDS)
