"""Finds models in LM Studio's folders and in the user's own."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from app.library.downloaded import ADAPTER_FILES, CONFIG
from app.library.variants import find_variants
from engine.checkpoint.files import read_object, read_text
from engine.checkpoint.gguf.header import split_paths
from engine.errors import DunnockError

# Enough for any collection of models, and quick even when a whole disk is added.
MAX_DEPTH = 6
MAX_FOLDERS = 20_000


def lm_studio_folders() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    with suppress(DunnockError):
        homes.append(Path(read_text(Path.home() / ".lmstudio-home-pointer").strip()))
    folders = [home / "models" for home in homes]
    for home in homes:
        with suppress(DunnockError):
            if isinstance(moved := read_object(home / "settings.json").get("downloadsFolder"), str):
                folders.append(Path(moved))
    return [folder for folder in dict.fromkeys(folders) if folder.is_absolute()]


def models_under(place: Path) -> Iterator[Path]:
    """Model folders and GGUF files, nearest first. `place` may itself be one."""
    if os.path.isfile(place):  # noqa: PTH113 - pathlib's raises for an impossible name
        yield place
        return
    waiting = deque([(place, 0)])
    seen: set[str] = set()
    while waiting and len(seen) < MAX_FOLDERS:
        folder, depth = waiting.popleft()
        try:
            # Links can lead in a circle.
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            with os.scandir(folder) as found:
                entries = {e.name: e.is_dir() for e in found if not e.name.startswith(".")}
        except (OSError, ValueError):
            continue
        yield from models_in(folder, [name for name in entries if not entries[name]])
        if depth < MAX_DEPTH:
            waiting += [(folder / name, depth + 1) for name in sorted(entries) if entries[name]]


def models_in(folder: Path, files: list[str]) -> list[Path]:
    has_weights = any(name.endswith(".safetensors") for name in files)
    is_model = has_weights and not {CONFIG, ADAPTER_FILES[0]}.isdisjoint(files)
    return [folder] * is_model + [folder / variant.files[0] for variant in find_variants(files)]


def model_parts(path: Path) -> list[Path]:
    """The files that make up a model."""
    if path.is_dir():
        return [file for file in sorted(path.iterdir()) if file.is_file()]
    return split_paths(path)
