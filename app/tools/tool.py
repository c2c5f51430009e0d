"""A tool, whether it is built in or a server's."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.chats.outputs import Output
from engine.stopping import StopFlag

Arguments = Mapping[str, Any]

# What templates, dialects and remote servers all accept in a name.
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_NAME_LENGTH = 60


@dataclass(frozen=True)
class Tool:
    """`run` raises `DunnockError` with words for the model."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    run: Callable[[Arguments, StopFlag], Output]
    # The server's name and how it is started. Both are empty for a tool that is built in.
    source: str = ""
    setup: str = ""
    needs_approval: bool = True
    # The host that an approval of these arguments is for. Empty is the whole tool.
    scope: Callable[[Arguments], str] = lambda arguments: ""

    @property
    def key(self) -> str:
        return f"{self.source}/{self.name}"

    @property
    def fingerprint(self) -> str:
        """Changes with anything that the user may have had in mind when approving it."""
        facts = [self.source, self.setup, self.declaration(self.name)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def declaration(self, name: str) -> dict[str, Any]:
        function = {"name": name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


def text_parameters(required: Sequence[str], **descriptions: str) -> dict[str, Any]:
    properties = {
        name: {"type": "string", "description": words} for name, words in descriptions.items()
    }
    return {"type": "object", "properties": properties, "required": list(required)}


def by_unique_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Where names clash, a server's tool takes the server's name in front of its own."""
    counts = Counter(_plain(tool.name) for tool in tools)
    named: dict[str, Tool] = {}
    for tool in tools:
        clashes = tool.source and counts[_plain(tool.name)] > 1
        name = stem = _plain(f"{tool.source}_{tool.name}" if clashes else tool.name)
        number = 1
        while name in named:
            number += 1
            name = f"{stem}_{number}"
        named[name] = tool
    return named


def declarations(tools: Mapping[str, Tool]) -> list[dict[str, Any]]:
    return [tool.declaration(name) for name, tool in tools.items()]


def _plain(name: str) -> str:
    return _NOT_IN_NAMES.sub("_", name)[:_NAME_LENGTH] or "tool"
