"""Feeds damaged input to every parser, under caps on time and memory, and lists what escapes.

python -m benchmarks.fuzz [--examples 1000] [TARGET...]
"""

import argparse
import os
import resource
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from engine.errors import DunnockError
from tests.support.fuzzing import TARGETS

CPU_SECONDS_EACH = 3
MEMORY_BYTES = 10**9


class TooSlow(BaseException):
    """No `Exception`, so that the code under test cannot catch it."""


def fuzz(target: Callable[[Random, Path], None], examples: int) -> bool:
    outcomes: Counter[str] = Counter()
    faults: dict[str, str] = {}

    @settings(max_examples=examples, deadline=None, database=None)
    @given(st.integers(0, 2**32))
    def attempt(seed: int) -> None:
        with TemporaryDirectory() as folder:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)
            try:
                target(Random(seed), Path(folder))
                outcomes["read"] += 1
            except DunnockError:
                outcomes["refused"] += 1
            except KeyboardInterrupt:
                raise
            # A panic in a Rust library is no Exception either.
            except BaseException as error:
                outcomes["faults"] += 1
                faults.setdefault(_place(error), f"seed {seed}: {error!r:.150}")
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)

    attempt()
    print(f"{target.__name__}: {dict(outcomes)}", flush=True)
    for place, example in faults.items():
        print(f"  {place}, {example}", flush=True)
    return not faults


def _place(error: BaseException) -> str:
    root = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if f.filename.startswith(str(root)) and f.filename != __file__]
    return " < ".join(f"{Path(f.filename).relative_to(root)}:{f.lineno}" for f in own[:-3:-1])


def _too_slow(*_: object) -> None:
    raise TooSlow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--examples", type=int, default=1000)
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, _too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    chosen = [t for t in TARGETS if t.__name__ in (arguments.targets or [t.__name__])]
    with TemporaryDirectory() as home:
        os.environ["DUNNOCK_HOME"] = home
        sys.exit(not all([fuzz(target, arguments.examples) for target in chosen]))  # noqa: C419


if __name__ == "__main__":
    main()
