"""The identity of a GGUF file."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from engine.checkpoint.gguf.header import Header
from engine.checkpoint.identity import Capability, Identity, stated_name, tagged_capabilities
from engine.checkpoint.identity_hints import (
    repository_name,
    template_capabilities,
    vision_capability,
)

_ENDING = re.compile(r"(?:-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)


def gguf_identity(parts: Sequence[Header], path: Path, files_beside: Iterable[str]) -> Identity:
    """`path` only lends its name. The first part holds the metadata."""
    metadata = parts[0].metadata
    architecture = _text(metadata.get("general.architecture"))
    layers, tags = (
        metadata.get(f"{architecture}.nextn_predict_layers"),
        metadata.get("general.tags"),
    )
    templates = (v for key, v in metadata.items() if key.startswith("tokenizer.chat_template"))
    capabilities = (
        Capability.MTP * (isinstance(layers, int) and layers > 0)
        | vision_capability((name for part in parts for name in part.tensors), files_beside)
        | template_capabilities(templates)
        | tagged_capabilities(tags if isinstance(tags, list | tuple) else [tags])
    )
    stem = _ENDING.sub("", path.name)
    return Identity(
        architecture=architecture,
        tokenizer=_text(metadata.get("tokenizer.ggml.model")),
        stated_name=stated_name(*map(metadata.get, ("general.base_model.0.name", "general.name"))),
        quantization=_quantization(parts),
        stated_capabilities=int(capabilities),
        file_name=stated_name(stem, repository_name(path), path.parent.name) or stem,
    )


def _text(value: object) -> str:
    return value[:200] if isinstance(value, str) else ""


def _quantization(parts: Sequence[Header]) -> str:
    """The name of the mix, such as Q4_K_M, or else the type that holds most of the weights."""
    from gguf import LlamaFileType

    for kind in LlamaFileType:
        if kind == parts[0].metadata.get("general.file_type") and kind != LlamaFileType.GUESSED:
            return kind.name.partition("_")[2]
    values: Counter[str] = Counter()
    for tensor in (tensor for part in parts for tensor in part.tensors.values()):
        values[tensor.encoding] += math.prod(tensor.shape)
    return max(values, key=values.__getitem__, default="")
