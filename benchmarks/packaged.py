"""Compares the packaged app with this checkout: how soon each starts, and how fast it runs.

Run `make installer` first, and then this with the Python of build/dunnock-environment, so that
both have the same libraries. The window needs a display, or QT_QPA_PLATFORM=offscreen.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent
_PROMPT = "Binary search halves a sorted list at each step. " * 40 + "Explain it, with an example."

Command = list[str]


def seconds_to_help(command: Command) -> dict[str, float]:
    began = time.perf_counter()
    subprocess.run([*command, "--help"], check=True, stdout=subprocess.DEVNULL)
    return {"--help, seconds": time.perf_counter() - began}


def seconds_to_window(command: Command) -> dict[str, float]:
    # The window writes this file once it has been painted.
    sign = Path(os.environ["DUNNOCK_HOME"], "data", "window.address")
    sign.unlink(missing_ok=True)
    began = time.perf_counter()
    with subprocess.Popen(command) as window:
        while not sign.exists():
            if window.poll() is not None:
                raise SystemExit("The window did not open.")
            time.sleep(0.002)
        seconds = time.perf_counter() - began
        window.kill()
    return {"Window, seconds": seconds}


def reply_rates(command: Command, model: str) -> dict[str, float]:
    arguments = "run", model, _PROMPT, "--json", "--temperature=0", "--max-tokens=128"
    finished = subprocess.run(
        [*command, *arguments], check=True, stdin=subprocess.DEVNULL, capture_output=True
    )
    reply = json.loads(finished.stdout)
    return {
        "Reading, tokens/s": reply["prompt_tokens"] / reply["prompt_seconds"],
        "Writing, tokens/s": reply["completion_tokens"] / reply["completion_seconds"],
    }


def compare(measure: Callable[[Command], dict[str, float]], package: str, rounds: int) -> None:
    """By turns, so that a change of load hits both. The first round only fills caches."""
    commands = [package], [sys.executable, "-m", "app"]
    pairs = [[measure(command) for command in commands] for _ in range(rounds + 1)][1:]
    for name in pairs[0][0]:
        best = min if name.endswith("seconds") else max
        packaged, source = (best(pair[side][name] for pair in pairs) for side in (0, 1))
        print(f"{name:20}{packaged:10.2f}{source:10.2f}{packaged / source:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", default=str(_ROOT / "build/dunnock/dunnock/dunnock"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(f"{'':20}{'packaged':>10}{'source':>10}{'ratio':>10}")
    with tempfile.TemporaryDirectory() as home:
        # An installed app has its bytecode compiled.
        os.environ.update(DUNNOCK_HOME=home, PYTHONDONTWRITEBYTECODE="")
        for measure in (
            seconds_to_help,
            seconds_to_window,
            lambda c: reply_rates(c, arguments.model),
        ):
            compare(measure, arguments.package, arguments.rounds)


if __name__ == "__main__":
    main()
