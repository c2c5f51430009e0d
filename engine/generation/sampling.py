"""The settings that steer how tokens are drawn."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from engine.errors import DunnockError


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 is greedy, and a top-k of 0 is no limit."""

    temperature: float = 0.7
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, (kind, low, high) in _RANGES.items():
            value = getattr(self, name)
            if name == "seed" and value is None:
                continue
            if type(value) not in (kind, int) or not low <= value <= high:
                noun = "a whole number" if kind is int else "a number"
                span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                raise DunnockError(f"{name} must be {noun} {span}, not {value!r}.")

    @classmethod
    def from_generation_config(cls, config: Mapping[str, Any]) -> "Sampling":
        stated = {f.name: config[f.name] for f in fields(cls) if config.get(f.name) is not None}
        stated.pop("seed", None)
        if stated.get("top_k") == -1:  # vLLM's spelling of "no limit"
            stated["top_k"] = 0
        if config.get("do_sample") is False:
            stated["temperature"] = 0.0
        return cls(**stated)


_RANGES: dict[str, tuple[type, float, float]] = {
    "temperature": (float, 0, 100),
    "top_k": (int, 0, math.inf),
    "top_p": (float, 0, 1),
    "min_p": (float, 0, 1),
    "repetition_penalty": (float, 0.01, 100),
    "presence_penalty": (float, -100, 100),
    "frequency_penalty": (float, -100, 100),
    "seed": (int, 0, math.inf),
}
