"""The identity of a model that transformers or PEFT saved."""

import math
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.checkpoint.base import ADAPTER_CONFIG, TOKENIZER_FILES
from engine.checkpoint.files import read_object
from engine.checkpoint.identity import Capability, Identity, stated_name, tagged_capabilities
from engine.checkpoint.identity_hints import (
    read_card,
    repository_name,
    template_capabilities,
    vision_capability,
)
from engine.checkpoint.shards import read_shard
from engine.checkpoint.templates import read_templates
from engine.checkpoint.tensors import INDEX_FILE, SINGLE_FILE, shard_names
from engine.checkpoint.tokenizer import read_tokenizer_config
from engine.errors import DunnockError

# The steps of a tokenizer come before its vocabulary, which can be tens of megabytes.
_TOKENIZER_HEAD_BYTES = 4 * 2**20
_STEP = re.compile(rb'"type"\s*:\s*"(\w+)"')
# GGUF's names for the same kinds, so that the two forms of one model agree.
_TOKENIZERS = {b"ByteLevel": "gpt2", b"ByteFallback": "llama", b"WordPiece": "bert"} | {
    b"Unigram": "t5",
    b"BPE": "bpe",
    b"WordLevel": "wordlevel",
}
_DTYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}
_MTP_TENSOR = re.compile(r"(?:^|\.)(?:mtp|mtp_layers|nextn|eh_proj)\.")


def folder_identity(
    folder: Path, base: Path | None = None, tensor_names: Collection[str] | None = None
) -> Identity:
    """`tensor_names` stands in for weights that are not there. `base` gives what a folder lacks."""

    def having(*names: str) -> Path:
        return folder if not base or any((folder / name).exists() for name in names) else base

    adapter = read_object(folder / ADAPTER_CONFIG, optional=True)
    weights = having("config.json")
    if not (adapter or (weights / "config.json").is_file()):
        raise DunnockError(f"{folder} is not a model folder: it has no config.json.")
    config = read_object(weights / "config.json", optional=True)
    names = _tensor_names(weights) if tensor_names is None else tensor_names
    card = read_card(folder)
    capabilities = (
        Capability.MTP * any(map(_MTP_TENSOR.search, names))
        | vision_capability(names, (file.name for file in folder.iterdir()))
        | template_capabilities(_templates(folder) or _templates(base or folder))
        | tagged_capabilities(_listed(card.get("tags")))
    )
    return Identity(
        architecture=_architecture(config) or str(adapter.get("peft_type") or "").lower(),
        tokenizer=_tokenizer(having(*TOKENIZER_FILES) / "tokenizer.json"),
        stated_name=stated_name(card.get("model_name"), card.get("name")),
        quantization=_quantization(config, weights),
        stated_capabilities=int(capabilities),
        file_name=repository_name(folder) or _folder_name(folder),
    )


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _architecture(config: dict[str, Any]) -> str:
    names = [config.get("model_type"), *_listed(config.get("architectures"))]
    return next((name for name in names if name and isinstance(name, str)), "")


def _folder_name(folder: Path) -> str:
    """A name such as checkpoint-500 needs the run's name beside it."""
    parent, name = folder.absolute().parent.name, folder.absolute().name
    return name if stated_name(name) else f"{parent} {name}".strip()


def _templates(folder: Path) -> list[str]:
    with suppress(DunnockError):
        return list(read_templates(folder, read_tokenizer_config(folder)).values())
    return []


def _tokenizer(path: Path) -> str:
    if not path.is_file():
        return "gpt2" if path.with_name("tiktoken.model").is_file() else ""
    with path.open("rb") as file:
        steps = set(_STEP.findall(file.read(_TOKENIZER_HEAD_BYTES)))
    return next((name for step, name in _TOKENIZERS.items() if step in steps), "")


def _tensor_names(folder: Path) -> Collection[str]:
    if shard_names(folder) != [SINGLE_FILE]:
        return list(read_object(folder / INDEX_FILE)["weight_map"])
    return list(read_shard(folder / SINGLE_FILE)) if (folder / SINGLE_FILE).exists() else []


def _quantization(config: dict[str, Any], folder: Path) -> str:
    match config:
        case {"quantization_config": {"quant_method": str(method)}}:
            return method.upper()
        case {"quantization": {"bits": int(bits)}}:
            return f"MLX{bits}"
    values: Counter[str] = Counter()
    if (shard := folder / shard_names(folder)[0]).exists():
        for tensor in read_shard(shard).values():
            values[tensor.encoding] += math.prod(tensor.shape)
    stated = _DTYPES.get(str(config.get("dtype") or config.get("torch_dtype")), "")
    return max(values, key=values.__getitem__, default=stated)
