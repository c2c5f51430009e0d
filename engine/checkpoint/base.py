"""Tells from a folder's small files whether it needs another model, and which."""

from pathlib import Path

from engine.checkpoint.files import read_object

ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_FILES = ("tokenizer.json", "tiktoken.model")


def is_adapter(folder: Path) -> bool:
    """A model that was merged and saved over its adapter is whole."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return False
    return not ((folder / "config.json").is_file() and any(folder.glob("model*.safetensors")))


def has_own_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in TOKENIZER_FILES)


def stated_base(folder: Path) -> str | None:
    """A hub name or a path. It is None if no base is needed, and empty if none is named."""
    if is_adapter(folder):
        name = read_object(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    elif (folder / "config.json").is_file() and not has_own_tokenizer(folder):
        name = read_object(folder / "config.json").get("_name_or_path")
    else:
        return None
    return name if isinstance(name, str) else ""
