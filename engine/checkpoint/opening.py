"""Tells what kind of model files a path holds."""

from pathlib import Path

from engine.checkpoint.base import has_own_tokenizer, is_adapter, stated_base
from engine.checkpoint.checkpoint import Checkpoint
from engine.checkpoint.folder import FolderCheckpoint
from engine.checkpoint.gguf.checkpoint import GgufCheckpoint
from engine.checkpoint.lora_settings import LoraSettings
from engine.checkpoint.trained import AdapterCheckpoint, BorrowingCheckpoint
from engine.errors import DunnockError


def open_checkpoint(path: Path, base: Path | None = None) -> Checkpoint:
    """`base` is the model that an adapter or a training checkpoint was made from."""
    # Ollama's GGUF files have no suffix.
    if path.is_file():
        return GgufCheckpoint(path)
    if is_adapter(path):
        settings = LoraSettings(path)
        if base is None:
            name = stated_base(path) or "which it does not name"
            raise DunnockError(f"{path} is a LoRA adapter, and needs its base model, {name:.200}.")
        return AdapterCheckpoint(path, open_checkpoint(base), settings)
    if base is not None and not has_own_tokenizer(path):
        return BorrowingCheckpoint(path, open_checkpoint(base))
    return FolderCheckpoint(path)
