"""RMS normalization, and the residual stream that layers read through it."""

from dataclasses import dataclass

import numpy as np

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import CONTRIB, FIRST_ROW, Graph, Value
from engine.graph.derived import derived


@dataclass(frozen=True)
class Norm:
    """A family's kind of norm, which multiplies by `offset` plus the stored weight."""

    graph: Graph
    epsilon: float
    offset: float = 0.0

    def __call__(self, x: Value, name: str) -> Value:
        return self.weighted(x, self.weight(name, x.width))

    def per_head(self, x: Value, name: str, size: int) -> Value:
        """Normalizes each run of `size` channels by itself."""
        return self.graph.reshape(self(self.graph.reshape(x, -1, size), name), 1, -1, x.width)

    def unweighted(self, x: Value, size: int, gain: float = 1.0) -> Value:
        """Like `per_head`, for a norm that has no tensor."""
        weight = self.graph.constant(np.full(size, gain), np.float32, f"{size}_times_{gain}")
        normed = self.weighted(self.graph.reshape(x, -1, size), weight)
        return self.graph.reshape(normed, 1, -1, x.width)

    def weighted(self, x: Value, weight: Value) -> Value:
        return self.graph.op(
            "SimplifiedLayerNormalization", x, weight, axis=-1, epsilon=self.epsilon
        )

    def weight(self, name: str, size: int) -> Value:
        tensor = Tensor(f"{name}.weight", (size,))
        return derived(self.graph, lambda weight: weight + self.offset, tensor)


def rms_norm(graph: Graph, x: Value, name: str, epsilon: float) -> Value:
    return Norm(graph, epsilon)(x, name)


class Residual:
    """The running sum of the layers' updates. An update and the norm after it share one kernel."""

    def __init__(self, norm: Norm, start: Value) -> None:
        self.norm = norm
        self._graph = norm.graph
        self._terms = [start]

    def add(self, update: Value) -> None:
        self._terms = [self.total(), update]

    def scale(self, factor: Value) -> None:
        self._terms = [self._graph.op("Mul", self.total(), factor)]

    def total(self) -> Value:
        if len(self._terms) > 1:
            self._terms = [self._graph.op("Add", *self._terms)]
        return self._terms[0]

    def normed(self, name: str) -> Value:
        if len(self._terms) == 1:
            return self.norm(self._terms[0], name)
        width = self._terms[0].width
        normed, *self._terms = self._graph.multi_op(
            "SkipSimplifiedLayerNormalization",
            [*self._terms, self.norm.weight(name, width)],
            [width, None, None, width],
            CONTRIB,
            epsilon=self.norm.epsilon,
        )
        return normed

    def keep_wanted_rows(self) -> None:
        """Once no later layer looks back at other rows, only those that get logits need go on."""
        self._terms = [wanted_rows(self._graph, term) for term in self._terms]


def wanted_rows(graph: Graph, x: Value) -> Value:
    return graph.op("Slice", x, FIRST_ROW, graph.constant([2**62]), graph.constant([1]))
