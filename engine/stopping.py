"""Stop, as requested from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(Exception):  # noqa: N818 - a request that was honoured, not an error
    """Unwinds work after Stop."""


class StopFlag:
    """Python code polls it; native calls register a way to be interrupted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], None]] = []
        self.is_set = False

    def set(self) -> None:
        with self._lock:
            self.is_set = True
            for interrupt in self._interrupts:
                interrupt()

    def check(self) -> None:
        if self.is_set:
            raise Stopped

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Calls `interrupt` on Stop, and turns the failure that this causes into `Stopped`."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
