"""What a model's template, card and surroundings say about it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from engine.checkpoint.identity import Capability

_MAX_CARD_CHARACTERS = 2**16
# The patterns that find an end also accept none, which keeps their time linear.
_COMMENT = re.compile(r"\{#.*?(?:#\}|\Z)", re.DOTALL)
_CODE = re.compile(r"\{[{%].*?(?:[%}]\}|\Z)", re.DOTALL)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", re.DOTALL)
_TOOLS = re.compile(r"\b(?:\w+_)?tools\b")
_REASONING = re.compile(
    r"\b(?:enable_thinking|thinking_mode|thinking_budget|reasoning_effort|reasoning_content)\b"
    r"|[<\[]/?\|?(?:\w{1,12}:)?(?:think|thinking|THINK)\|?[>\]]|<\|channel\|>analysis"
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_VISION_TENSOR = re.compile(
    r"(?:^|\.)(?:vision_\w+|visual|vision|multi_modal_projector|mm_projector)\.|^(?:v|mm)\."
)


def template_capabilities(templates: Iterable[object]) -> Capability:
    found = Capability(0)
    for template in templates:
        source = _COMMENT.sub("", template) if isinstance(template, str) else ""
        # In a string or in the prompt's own words, "tools" is no variable.
        code = "\n".join(_CODE.findall(source))
        if "tool_calls" in code or _TOOLS.search(_STRING.sub("", code)):
            found |= Capability.TOOL_USE
        if _REASONING.search(source):
            found |= Capability.REASONING
    return found


def vision_capability(tensor_names: Iterable[str], files_beside: Iterable[str]) -> Capability:
    has_projector = any("mmproj" in n and n.endswith(".gguf") for n in map(str.lower, files_beside))
    has_tensors = any(map(_VISION_TENSOR.search, tensor_names))
    return Capability.VISION if has_projector or has_tensors else Capability(0)


def read_card(folder: Path) -> dict[str, Any]:
    """The front matter of README.md. A card is optional, so a broken one says nothing."""
    import yaml

    try:
        with (folder / "README.md").open(encoding="utf-8-sig", errors="replace") as file:
            front = _FRONT_MATTER.match(file.read(_MAX_CARD_CHARACTERS))
        # This loader makes nothing but strings, lists and mappings.
        card = yaml.load(front[1], yaml.BaseLoader) if front else None
    except (OSError, yaml.YAMLError, RecursionError):
        return {}
    return card if isinstance(card, dict) else {}


def repository_name(path: Path) -> str:
    """In the Hugging Face cache, a model lies in models--OWNER--NAME/snapshots/COMMIT."""
    for folder in path.parents:
        if folder.name == "snapshots" and folder.parent.name.startswith("models--"):
            return folder.parent.name.rpartition("--")[2]
    return ""
