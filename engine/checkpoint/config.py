"""A checkpoint's config.json, read by type so that a wrong value is refused by name."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.checkpoint.files import read_object
from engine.errors import DunnockError

# Far above any published model, and low enough that a nonsensical value fails at once.
MAX_COUNT = 2**26
MAX_LAYERS = 1024

_QUANTIZER_LABELS = {"awq": "AWQ", "gptq": "GPTQ"}
_READABLE_METHODS = ("fp8", "fbgemm_fp8", "mxfp8", "mxfp4")
# Of the method compressed-tensors.
_READABLE_FORMATS = ("float-quantized", "mxfp8-quantized", "mxfp4-pack-quantized")
# What a model that also takes images decides for the language model inside it.
_WRAPPER_FIELDS = ("architectures", "model_type", "tie_word_embeddings", "eos_token_id")


@dataclass(frozen=True)
class Config:
    """A getter's default applies to a field that is absent or null."""

    values: Mapping[str, Any]
    source: str = "config.json"

    def get(self, name: str, default: Any = None) -> Any:
        value = self.values.get(name)
        return default if value is None else value

    def with_defaults(self, **defaults: Any) -> "Config":
        """Fills absent fields only, since null can mean "none" (a sliding window, say)."""
        return Config({**defaults, **self.values}, self.source)

    def count(
        self, name: str, default: int | None = None, *, least: int = 1, most: int = MAX_COUNT
    ) -> int:
        value = self.get(name, default)
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise self._wrong(name, f"a whole number from {least} to {most}")
        return int(value)

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 < value <= sys.float_info.max:
            raise self._wrong(name, "a number above zero")
        return float(value)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name, default)
        if value not in (True, False):
            raise self._wrong(name, "true or false")
        return bool(value)

    def choice(self, name: str, supported: Collection[Any], default: Any = None) -> Any:
        return self._supported(name, self.get(name, default), supported)

    def section(self, name: str) -> "Config":
        value = self.get(name, {})
        if not isinstance(value, dict):
            raise self._wrong(name, "an object")
        return Config(value, self.source)

    @property
    def layer_count(self) -> int:
        return self.count("num_hidden_layers", most=MAX_LAYERS)

    def per_layer(self, name: str, supported: Collection[Any], default: list[Any]) -> list[Any]:
        values = self.get(name, default)
        if not isinstance(values, list) or len(values) < self.layer_count:
            raise self._wrong(name, f"a list with an entry for each of {self.layer_count} layers")
        return [self._supported(name, value, supported) for value in values[: self.layer_count]]

    def _wrong(self, name: str, wanted: str) -> DunnockError:
        if self.get(name) is None:
            return DunnockError(f"{self.source} has no {name}.")
        return DunnockError(
            f"{name} in {self.source} must be {wanted}, not {self.get(name)!r:.80}."
        )

    def _supported(self, name: str, value: Any, supported: Collection[Any]) -> Any:
        if value not in list(supported):
            raise DunnockError(
                f"{name} {value!r:.80} in {self.source} is not supported. "
                f"Supported: {', '.join(map(str, supported))}."
            )
        return value


def read_config(folder: Path) -> Config:
    path = folder / "config.json"
    if not path.is_file():
        raise DunnockError(f"{folder} is not a model folder: it has no config.json.")
    config = _unwrapped(Config(read_object(path)))
    if quantizer := _quantizer(config):
        raise DunnockError(
            f"This model is already quantized with {quantizer}, which Dunnock cannot read. "
            "Choose the original model that it was made from; Dunnock quantizes that itself."
        )
    return config


def _unwrapped(config: Config) -> Config:
    outer = {name: config.get(name) for name in _WRAPPER_FIELDS if config.get(name) is not None}
    return Config({**config.values, **config.section("text_config").values, **outer})


def _quantizer(config: Config) -> str | None:
    settings = config.section("quantization_config")
    method = settings.get("quant_method")
    if method in _READABLE_METHODS or settings.get("format") in _READABLE_FORMATS:
        return None
    if method:
        return _QUANTIZER_LABELS.get(str(method).lower(), str(method))
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    # MLX names no method, and keeps its settings under a key of its own.
    if config.get("quantization"):
        return "MLX"
    return "an unnamed method" if settings.values else None
