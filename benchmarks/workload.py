"""The prompts that replies are timed on."""

import tomllib
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "prompts"
PROMPT_SETS = ("held_out", "tuning")


class Prompt(NamedTuple):
    kind: str
    text: str


def load_prompts(name: str) -> list[Prompt]:
    kinds = tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    kinds["documents"] = [
        f"{document['text']}\n{question}"
        for document in kinds["documents"]
        for question in document["questions"]
    ]
    return [Prompt(kind, text) for kind, texts in kinds.items() for text in texts]


def running_text() -> str:
    """Prose and code that neither calibration nor tuning has seen, with nothing repeated."""
    kinds = tomllib.loads((_FOLDER / "held_out.toml").read_text(encoding="utf-8"))
    first, second = (document["text"] for document in kinds["documents"])
    return "\n\n".join([first, *kinds["editing"], second, *kinds["questions"], *kinds["code"]])
