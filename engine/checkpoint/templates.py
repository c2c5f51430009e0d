"""Finds the sources of a checkpoint's chat templates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engine.checkpoint.files import read_object, read_text
from engine.errors import DunnockError


def read_templates(folder: Path, config: Mapping[str, Any]) -> dict[str, str]:
    files = {
        "default": folder / "chat_template.jinja",
        "tool_use": folder / "additional_chat_templates" / "tool_use.jinja",
    }
    saved = (
        {name: read_text(path) for name, path in files.items() if path.exists()}
        or config.get("chat_template")
        or read_object(folder / "chat_template.json", optional=True).get("chat_template")
    )
    if not saved:
        return {}
    if isinstance(saved, list):
        saved = {str(t.get("name")): t.get("template") for t in saved if isinstance(t, dict)}
    named = saved if isinstance(saved, dict) else {"default": saved}
    sources = {name: named[name] for name in files if name in named}
    if "default" not in sources:
        raise DunnockError(f"None of the chat templates in {folder} is named 'default'.")
    if not all(isinstance(source, str) and source.strip() for source in sources.values()):
        raise DunnockError(f"The chat template in {folder} is empty or is not text.")
    return sources
