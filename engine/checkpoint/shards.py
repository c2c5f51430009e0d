"""Reads the headers of a folder's safetensors files."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from engine.checkpoint.config import Config
from engine.checkpoint.scaled import with_scales_applied
from engine.checkpoint.tensors import SINGLE_FILE, FileTensor, Weights, shard_names, stamp_of
from engine.errors import DunnockError

_PICKLE_SUFFIXES = {".bin", ".pt", ".pth", ".ckpt"}
# Where models that also take images keep their language model.
_WRAPPER = re.compile(r"(?<=^model\.)language_model\.|^language_model\.(?=model\.|lm_head\.)")
_USUAL_FP8_BLOCK = [128, 128]


def read_weights(folder: Path, config: Config) -> Weights:
    shards = [folder / name for name in shard_names(folder)]
    files = {
        unwrapped(name): tensor for shard in shards for name, tensor in read_shard(shard).items()
    }
    return Weights(folder, stamp_of(shards), with_scales_applied(files, _fp8_block(config)))


def unwrapped(name: str) -> str:
    return _WRAPPER.sub("", name)


def read_shard(shard: Path) -> dict[str, FileTensor]:
    _require_shard(shard)
    try:
        # safetensors checks the header against the file, but does not tell where tensors lie.
        with safe_open(shard, framework="numpy", backend="pread") as checked:
            names = checked.keys()
    except SafetensorError as error:
        raise DunnockError(
            f"The weights file {shard} is truncated or damaged ({error}). "
            "Download or copy it again."
        ) from error
    with shard.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    tensors = {}
    for name in names:
        entry = header[name]
        first, end = entry["data_offsets"]
        shape = tuple(entry["shape"])
        tensors[name] = FileTensor(shape, entry["dtype"], shard, start + first, end - first)
    return tensors


def _require_shard(shard: Path) -> None:
    if shard.is_file():
        return
    if shard.name.endswith(SINGLE_FILE) and any(
        path.suffix.lower() in _PICKLE_SUFFIXES for path in shard.parent.iterdir()
    ):
        raise DunnockError(
            f"{shard.parent} has its weights only as PyTorch pickle files, which can run code "
            "and are never opened. Choose a copy of the model with safetensors weights."
        )
    raise DunnockError(f"The weights file {shard} is missing.")


def _fp8_block(config: Config) -> list[int]:
    block = config.section("quantization_config").get("weight_block_size", _USUAL_FP8_BLOCK)
    if not isinstance(block, list) or not all(type(size) is int and size > 0 for size in block):
        raise DunnockError("weight_block_size in config.json must be a list of whole numbers.")
    return block
