"""The GGUF encodings whose values lie on even grids, read as whole numbers and their steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.checkpoint.gguf.tensor import GgufTensor
from engine.checkpoint.tensors import Bytes, StoredTensor

_Floats = NDArray[np.float32]
# From the encoded blocks [blocks, bytes] to the steps, and the values of their lowest levels.
_Spacing = Callable[[Bytes], tuple[_Floats, _Floats | None]]


@dataclass(frozen=True)
class Grid:
    bits: int
    # How many neighbours in a row share a step.
    block: int
    # Whether the middle level stands for something other than zero.
    has_offsets: bool


@dataclass(frozen=True)
class Levels:
    """A value is `level * step + offset`."""

    levels: NDArray[np.int8]  # [rows, blocks, block], centred on zero
    steps: _Floats  # [rows, blocks]
    offsets: _Floats


def _half(blocks: Bytes, start: int) -> _Floats:
    return blocks[:, start : start + 2].view(np.float16).astype(np.float32)


def _step_first(blocks: Bytes) -> tuple[_Floats, None]:
    return _half(blocks, 0), None


def _step_and_minimum(blocks: Bytes) -> tuple[_Floats, _Floats]:
    return _half(blocks, 0), _half(blocks, 2)


def _eight_steps_and_minima(blocks: Bytes) -> tuple[_Floats, _Floats]:
    from gguf.quants import Q4_K

    steps, minima = Q4_K.get_scale_min(blocks[:, 4:16])
    return _half(blocks, 0) * steps, -_half(blocks, 2) * minima


def _sixteen_steps(blocks: Bytes) -> tuple[_Floats, None]:
    return _half(blocks, 208) * blocks[:, 192:208].view(np.int8), None


_ENCODINGS: dict[str, tuple[Grid, _Spacing]] = {
    "Q4_0": (Grid(4, 32, False), _step_first),
    "Q5_0": (Grid(5, 32, False), _step_first),
    "Q8_0": (Grid(8, 32, False), _step_first),
    "Q4_1": (Grid(4, 32, True), _step_and_minimum),
    "Q5_1": (Grid(5, 32, True), _step_and_minimum),
    "Q4_K": (Grid(4, 32, True), _eight_steps_and_minima),
    "Q5_K": (Grid(5, 32, True), _eight_steps_and_minima),
    "Q6_K": (Grid(6, 16, False), _sixteen_steps),
}


def grid_of(tensor: StoredTensor) -> Grid | None:
    if not isinstance(tensor, GgufTensor) or tensor.restore or tensor.encoding not in _ENCODINGS:
        return None
    grid = _ENCODINGS[tensor.encoding][0]
    if tensor.columns is not None:
        blocks = tensor.columns.reshape(-1, grid.block) // grid.block
        if (blocks != blocks[:, :1]).any():
            return None
    return grid


@dataclass(frozen=True)
class Steps(StoredTensor):
    """Reads as the steps of a tensor that has a grid, with one value for each block."""

    tensor: StoredTensor

    def read(self, first: int = 0, count: int | None = None) -> _Floats:
        steps = _steps_and_offsets(self.tensor, first, count)[0]
        return steps.reshape(len(steps), *self.shape[1:-1], -1)

    def raw(self) -> Iterator[Bytes]:
        return self.tensor.raw()


def read_levels(tensor: StoredTensor, first: int = 0, count: int | None = None) -> Levels:
    """Of a matrix that has a grid."""
    steps, offsets = _steps_and_offsets(tensor, first, count)
    return Levels(levels_of(tensor.read(first, count), steps, offsets), steps, offsets)


def levels_of(values: _Floats, steps: _Floats, offsets: _Floats | None = None) -> NDArray[np.int8]:
    """Dividing spares each encoding a second unpacking of its bits."""
    values = values.reshape(*steps.shape, -1)
    with np.errstate(all="ignore"):  # Whoever stores the steps checks that they are finite.
        values = values if offsets is None else values - offsets[..., None]
        values = values * np.where(steps == 0, 0, 1 / steps)[..., None]
        return np.asarray(np.rint(values, out=values).astype(np.int8))


def _steps_and_offsets(
    tensor: StoredTensor, first: int, count: int | None
) -> tuple[_Floats, _Floats]:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    assert isinstance(tensor, GgufTensor)
    grid, spacing = _ENCODINGS[tensor.encoding]
    rows = tensor.read_blocks(first, count)
    block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[tensor.encoding]][1]
    with np.errstate(all="ignore"):
        steps, lowest = spacing(rows.reshape(-1, block_bytes))
        offsets = np.zeros_like(steps) if lowest is None else lowest + steps * 2 ** (grid.bits - 1)
    order = slice(None) if tensor.columns is None else tensor.columns[:: grid.block] // grid.block
    return steps.reshape(len(rows), -1)[:, order], offsets.reshape(len(rows), -1)[:, order]
