"""Drives the real window and prints how it measures up to its targets.

    python benchmarks/window.py [--json]

It uses a throwaway home and a model that only recites text. Without a display, it draws offscreen.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

TARGETS = {
    "open_ratio": (2, "opening a 5,000-message chat over a 50-message one"),
    "stream_ratio": (2, "an update at 100 KB of reply over one at 1 KB; worst of three kinds"),
    "frame_p95_ms": (16, "scrolling the long chat while a reply streams"),
    "search_ms": (50, "the slowest of several searches over 100,000 messages"),
    "idle_cpu_percent": (0.5, "at rest"),
    "idle_rss_mb": (150, "with no model loaded"),
    "startup_ratio": (2, "the command to a painted window, over a bare PySide6 window"),
}


def measure() -> dict[str, float]:
    from benchmarks.window_chats import fill_store
    from benchmarks.window_drawing import measure_drawing
    from benchmarks.window_process import measure_process

    long_chat, short_chat = fill_store()
    figures = measure_process() | measure_drawing(long_chat, short_chat)
    return {key: round(figures[key], 2) for key in TARGETS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        # That platform warns of every window that it cannot size.
        os.environ["QT_LOGGING_RULES"] = "default.warning=false"
    for override in [name for name in os.environ if name.startswith("DUNNOCK_")]:
        del os.environ[override]
    with tempfile.TemporaryDirectory() as home:
        os.environ["DUNNOCK_HOME"] = home
        figures = measure()
    if arguments.json:
        print(json.dumps(figures))
        return
    print(f"{'':18}{'measured':>9}{'at most':>9}")
    for key, (target, meaning) in TARGETS.items():
        verdict = "met" if figures[key] <= target else "MISSED"
        print(f"{key:18}{figures[key]:9.2f}{target:9}  {verdict:8}{meaning}")


if __name__ == "__main__":
    main()
