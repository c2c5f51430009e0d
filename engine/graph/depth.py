"""Attention along the depth: a sublayer reads a learned mix of earlier blocks' sums."""

import numpy as np

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import Value
from engine.graph.derived import derived
from engine.graph.norm import Norm


def mix_depths(norm: Norm, sums: list[Value], name: str) -> Value:
    """Each sum is scored once normalized, but mixed as it is."""
    if len(sums) == 1:
        return sums[0]
    graph, width = norm.graph, sums[0].width
    tensors = Tensor(f"{name}_norm.weight", (width,)), Tensor(f"{name}_proj.weight", (1, width))
    query = derived(graph, lambda gains, row: gains * np.ravel(row), *tensors)
    joined = graph.op("Concat", *sums, axis=-1)
    stacked = graph.reshape(joined, -1, len(sums), width)
    scores = graph.op("ReduceSum", norm.weighted(stacked, query), graph.constant([-1]))
    shares = graph.op("Softmax", graph.reshape(scores, -1, 1, len(sums)), axis=-1)
    return graph.reshape(graph.op("MatMul", shares, stacked), 1, -1, width)
