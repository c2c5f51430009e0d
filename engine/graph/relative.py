"""Attention logits that depend on how far back a key lies."""

import numpy as np

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import LENGTH, POSITIONS, Graph, Value
from engine.graph.derived import derived


def distance_bias(graph: Graph, x: Value, table: Tensor) -> Value:
    """[1, heads, tokens, LENGTH], from each head's weights for the rows of [rows, extent].

    A key that is the extent or more away gets none.
    """
    rows, extent = table.shape
    heads, one = x.width // rows, graph.constant(1)
    with_zeros = derived(graph, lambda values: np.pad(values, ((0, 0), (0, 1))), table)
    with graph.scope("attention", table.name):
        by_head = graph.op("Transpose", graph.reshape(x, -1, heads, rows), perm=[1, 0, 2])
        # [1, heads, tokens * (extent + 1)], so that all heads can share one matrix of indices.
        by_distance = graph.reshape(graph.op("MatMul", by_head, with_zeros), 1, heads, -1)
        own = graph.reshape(POSITIONS, -1, 1)
        keys = graph.op("Range", graph.constant(0), graph.cast(LENGTH, np.int64), one)
        distances = graph.op("Sub", own, keys)
        distances = graph.op("Clip", distances, graph.constant(0), graph.constant(extent))
        token = graph.op("Sub", own, graph.op("Gather", POSITIONS, graph.constant([0])))
        starts = graph.op("Mul", token, graph.constant(extent + 1))
        return graph.op("Gather", by_distance, graph.op("Add", starts, distances), axis=2)
