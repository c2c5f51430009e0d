"""Measures the `dunnock` command from outside: how soon it is usable, and what it costs at rest."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_LAUNCHES = 9
_SETTLING_SECONDS, _RESTING_SECONDS = 5, 10

# Reports once a window has been painted and the event loop is free to take input.
_WATCH = """
def watch():
    from PySide6 import QtCore, QtWidgets

    class Watcher(QtCore.QObject):
        def eventFilter(self, watched, event):
            if event.type() == QtCore.QEvent.Type.Paint:
                watched.removeEventFilter(self)
                QtCore.QTimer.singleShot(0, lambda: print(flush=True))
            return False

    def show(window, show=QtWidgets.QWidget.show):
        if window.isWindow():
            window.installEventFilter(Watcher(window))
        show(window)

    QtWidgets.QWidget.show = show
"""
_BARE = """
from PySide6 import QtWidgets

watch()
application = QtWidgets.QApplication([])
window = QtWidgets.QWidget()
QtWidgets.QVBoxLayout(window).addWidget(QtWidgets.QLabel("Hello"))
window.resize(1160, 800)
window.show()
application.exec()
"""
# Watches only once the app has imported Qt itself, since the order of imports affects their cost.
_DUNNOCK = """
import sys

class Finder:
    def find_spec(name, *_):
        if name == "ui.window":
            watch()

sys.meta_path.insert(0, Finder)
from app.cli import main

main()
"""


def measure_process() -> dict[str, float]:
    pairs = [(_seconds_to_start(_DUNNOCK), _seconds_to_start(_BARE)) for _ in range(_LAUNCHES)]
    ours, bare = map(min, zip(*pairs, strict=True))
    with _started(_DUNNOCK) as process:
        time.sleep(_SETTLING_SECONDS)
        process.cpu_percent()
        time.sleep(_RESTING_SECONDS)
        return {
            "startup_ratio": ours / bare,
            "idle_cpu_percent": process.cpu_percent(),
            "idle_rss_mb": process.memory_info().rss / 1e6,
        }


def _seconds_to_start(program: str) -> float:
    began = time.perf_counter()
    with _started(program):
        return time.perf_counter() - began


@contextmanager
def _started(program: str) -> Iterator[psutil.Process]:
    # An installed app has its bytecode compiled.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command, root = [sys.executable, "-c", _WATCH + program], Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE) as child:
        try:
            if not child.stdout.readline():
                raise SystemExit("The window did not open.")
            yield psutil.Process(child.pid)
        finally:
            child.kill()
