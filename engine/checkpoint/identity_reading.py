"""Reads a model's identity from its headers, whether or not its architecture is supported."""

from pathlib import Path

from engine.checkpoint.gguf.header import read_header, split_paths
from engine.checkpoint.identity import Identity
from engine.checkpoint.identity_folder import folder_identity
from engine.checkpoint.identity_gguf import gguf_identity


def read_identity(path: Path, base: Path | None = None) -> Identity:
    """`base` is the model that an adapter or a training checkpoint was made from."""
    if path.is_dir():
        return folder_identity(path, base)
    first, *others = split_paths(path)
    parts = [read_header(first), *(read_header(part) for part in others if part.exists())]
    return gguf_identity(parts, first, (file.name for file in path.parent.iterdir()))
