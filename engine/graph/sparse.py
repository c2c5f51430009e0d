"""Attention to a chosen few of the cached keys, gathered so that the rest cost nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.graph.builder import CONTRIB, POSITIONS, Graph, Value

# Each token gathers megabytes of its own, so a pass takes its tokens in this many turns.
_TURNS = 8


class Selection(NamedTuple):
    """The keys that each group of query heads sees."""

    positions: Value  # int64 [1, groups, tokens, chosen, 1]
    # float32 [1, groups, tokens, 1, chosen]: hides the places that an early token cannot fill.
    bias: Value


def selection(graph: Graph, positions: Value) -> Selection:
    """From int64 [1, groups, tokens, chosen], in which later tokens' positions are fillers."""
    own = own_positions(graph)
    readable = unsqueeze(graph, graph.op("Min", positions, own), -1)
    return Selection(readable, unsqueeze(graph, causal_bias(graph, positions), -2))


def attend_to_chosen(
    graph: Graph, query: Value, keys: Value, values: Value, chosen: Selection, scale: float
) -> Value:
    """The query and result are [1, groups, tokens, heads of a group, size].

    The caches are [1, groups, capacity, size], and may be one and the same.
    """

    def attend(query: Value, positions: Value, bias: Value) -> Value:
        gathered = {
            cache: graph.op("GatherND", cache, positions, batch_dims=2)
            for cache in dict.fromkeys((keys, values))
        }
        return weighted_values(graph, query, gathered[keys], gathered[values], bias, scale)

    return in_turns(graph, attend, query, *chosen)


def weighted_values(
    graph: Graph, query: Value, keys: Value, values: Value, bias: Value, scale: float
) -> Value:
    scores = graph.op("Add", dot_products(graph, query, keys, scale), bias)
    return graph.op("MatMul", graph.op("Softmax", scores, axis=-1), values, width=values.width)


def in_turns(graph: Graph, work: Callable[..., Value], *inputs: Value) -> Value:
    """Applies `work` to a few tokens at a time, perhaps none. Tokens lie along the third axis."""
    staggered = graph.op("Add", graph.op("Shape", POSITIONS), graph.constant(range(_TURNS)))
    counts = graph.op("Div", staggered, graph.constant(_TURNS))
    pieces = [graph.multi_op("Split", [x, counts], [x.width] * _TURNS, axis=2) for x in inputs]
    return graph.op("Concat", *(work(*turn) for turn in zip(*pieces, strict=True)), axis=2)


def dot_products(graph: Graph, queries: Value, keys: Value, scale: float = 1.0) -> Value:
    """Reads the keys where they lie: a Transpose would copy them."""
    return graph.op("FusedMatMul", queries, keys, domain=CONTRIB, transB=1, alpha=scale)


def own_positions(graph: Graph) -> Value:
    """int64 [1, 1, tokens, 1]"""
    return graph.reshape(POSITIONS, 1, 1, -1, 1)


def places(graph: Graph, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, for each place along an axis."""
    count = graph.op("Gather", graph.op("Shape", x), graph.constant(axis))
    return graph.op("Range", graph.constant(0), count, graph.constant(1))


def causal_bias(graph: Graph, positions: Value) -> Value:
    """[1, groups, tokens, positions]: minus infinity for those after the token's own, else zero."""
    is_later = graph.op("Greater", positions, own_positions(graph))
    return graph.op("Where", is_later, *(graph.constant(each, np.float32) for each in (-np.inf, 0)))


def top_places(graph: Graph, scores: Value, count: int, available: Value) -> Value:
    """Along the last axis, in no order. There are fewer while fewer are `available`."""
    count_now = graph.op("Min", available, graph.constant([count]))
    return graph.multi_op("TopK", [scores, count_now], [count, count], sorted=0)[1]


def unsqueeze(graph: Graph, x: Value, axis: int) -> Value:
    return graph.op("Unsqueeze", x, graph.constant([axis]))
