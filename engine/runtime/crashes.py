"""Remembers that native code crashed while a model ran on a provider.

Python's fault handler writes to a file on a segmentation fault or an abort, and on nothing else.
So being killed, or losing power, does not count against a model.
"""

import faulthandler
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import xxhash

from engine.providers import Provider

# A process has one fault handler, which follows the model that was opened last.
_watched: list[BinaryIO] = []


@dataclass(frozen=True)
class CrashLog:
    path: Path

    @classmethod
    def of(cls, cache_folder: Path, model_path: Path, provider: Provider) -> "CrashLog":
        model = xxhash.xxh3_64_hexdigest(bytes(model_path.resolve()))
        return cls(cache_folder / "crashes" / f"{model}-{provider.name}.log")

    @property
    def has_crashed(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def forget(self) -> None:
        self.path.write_bytes(b"")

    def watch(self) -> Callable[[], None]:
        """Returns the function that ends the watch."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self.path.open("ab")
        _watched.append(file)
        faulthandler.enable(file)

        def end() -> None:
            _watched.remove(file)
            faulthandler.disable()
            if _watched:
                faulthandler.enable(_watched[-1])
            # Windows also logs exceptions that native code goes on to handle.
            file.truncate(0)
            file.close()

        return end
