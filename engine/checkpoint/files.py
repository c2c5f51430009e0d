"""Reads the small text files of a checkpoint."""

import json
from pathlib import Path
from typing import Any

from engine.errors import DunnockError

# Tokenizers of the largest vocabularies are about 35 MB.
MAX_TEXT_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise DunnockError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DunnockError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DunnockError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DunnockError(f"{path} is not valid JSON: {error}.") from error


def read_object(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    value = read_json(path)
    if not isinstance(value, dict):
        raise DunnockError(f"{path} must hold a JSON object.")
    return value
