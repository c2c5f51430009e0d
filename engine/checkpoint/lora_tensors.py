"""A base's tensors as an adapter changes them, computed a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.checkpoint.tensors import Bytes, StoredTensor


@dataclass(frozen=True)
class Merged(StoredTensor):
    """`base + scale * left @ right`. An embedding's factors are both stored transposed."""

    base: StoredTensor
    left: StoredTensor
    right: StoredTensor | None
    scale: float
    transposed: bool = False

    def read(self, first: int = 0, count: int | None = None) -> NDArray[Any]:
        values = self.base.read(first, count).astype(np.float32)
        rows = slice(first, first + len(values))
        update = self.left.read().T[rows] if self.transposed else self.left.read(first, count)
        update = self.scale * update.astype(np.float32)
        if self.right:
            right = self.right.read().astype(np.float32)
            update = update @ (right.T if self.transposed else right)
        values += update
        return values

    def raw(self) -> Iterator[Bytes]:
        yield np.array([self.scale]).view(np.uint8)
        for tensor in filter(None, (self.base, self.left, self.right)):
            yield from tensor.raw()


@dataclass(frozen=True)
class WithRows(StoredTensor):
    """An embedding in which a few tokens' rows were trained."""

    base: StoredTensor
    rows: StoredTensor
    tokens: tuple[int, ...]

    def read(self, first: int = 0, count: int | None = None) -> NDArray[Any]:
        values, places = self.base.read(first, count).astype(np.float32), np.array(self.tokens)
        inside = (places >= first) & (places < first + len(values))
        values[places[inside] - first] = self.rows.read()[inside]
        return values

    def raw(self) -> Iterator[Bytes]:
        yield np.array(self.tokens).view(np.uint8)
        yield from self.base.raw()
        yield from self.rows.raw()


@dataclass(frozen=True)
class Resized(StoredTensor):
    """An embedding or head whose rows for added tokens were not saved. Its twin lends them."""

    base: StoredTensor
    twin: StoredTensor

    def read(self, first: int = 0, count: int | None = None) -> NDArray[Any]:
        values = self.twin.read(first, count).astype(np.float32)
        if (known := min(len(values), self.base.shape[0] - first)) > 0:
            values[:known] = self.base.read(first, known)
        return values

    def raw(self) -> Iterator[Bytes]:
        yield from self.base.raw()
        yield from self.twin.raw()
