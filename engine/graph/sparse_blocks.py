"""MiniMax sparse attention (MSA): each group of heads attends to the best few blocks of keys."""

from dataclasses import dataclass

import numpy as np

from engine.graph.attention import Heads
from engine.graph.builder import Graph, Value
from engine.graph.rope import Rope, rotate
from engine.graph.sparse import (
    Selection,
    attend_to_chosen,
    causal_bias,
    dot_products,
    own_positions,
    places,
    selection,
    top_places,
    unsqueeze,
)

# Beats every real score, yet leaves a block that lies in the future at minus infinity.
_FORCED = 1e30


@dataclass(frozen=True)
class Blocks:
    size: int
    chosen: int
    # So many of the chosen are always the latest, counting the token's own.
    local: int


def select_blocks(
    graph: Graph, name: str, query: Value, key: Value, rope: Rope, blocks: Blocks
) -> Selection:
    """From one index query for each group, and one key for all. A block scores as its best key."""
    groups = query.width // key.width
    with graph.scope("attention", name):
        query, key = (rotate(graph, each, rope, key.width) for each in (query, key))
        keys = graph.remember(f"{name}.past_key", unsqueeze(graph, key, 0), 1, key.width)
        scores = dot_products(graph, _by_group(graph, query, groups, key.width), keys)
        scores = graph.op("Add", scores, causal_bias(graph, places(graph, keys, 2)))
        scores = _block_maxima(graph, scores, blocks.size)
        size = graph.constant(blocks.size)
        own_block = graph.op("Div", own_positions(graph), size)
        age = graph.op("Sub", own_block, places(graph, scores, 3))
        is_local = graph.cast(graph.op("Less", age, graph.constant(blocks.local)), np.float32)
        scores = graph.op("Add", scores, graph.scale(is_local, _FORCED))
        best = top_places(graph, scores, blocks.chosen, graph.op("Shape", scores, start=3))
        starts = unsqueeze(graph, graph.op("Mul", best, size), -1)
        offsets = graph.constant(range(blocks.size), name=f"offsets_{blocks.size}")
        return selection(graph, graph.reshape(graph.op("Add", starts, offsets), 0, 0, 0, -1))


def block_attention(
    graph: Graph, name: str, qkv: list[Value], heads: Heads, rope: Rope, chosen: Selection
) -> Value:
    groups, size = heads.key_value, heads.size
    with graph.scope("attention", name):
        query, key = (rotate(graph, each, rope, size) for each in qkv[:2])
        keys, values = (
            graph.remember(f"{name}.past_{kind}", _by_group(graph, x, groups, size), groups, size)
            for kind, x in (("key", key), ("value", qkv[2]))
        )
        query = _by_group(graph, query, groups, heads.query // groups, size)
        attended = attend_to_chosen(graph, query, keys, values, chosen, size**-0.5)
        attended = graph.op("Transpose", attended, perm=[0, 2, 1, 3, 4])
        return graph.reshape(attended, 1, -1, heads.query * size)


def _by_group(graph: Graph, x: Value, groups: int, *rest: int) -> Value:
    """From [1, tokens, width] to [1, groups, tokens, *rest]."""
    order = [0, 2, 1, *range(3, 3 + len(rest))]
    return graph.op("Transpose", graph.reshape(x, 1, -1, groups, *rest), perm=order)


def _block_maxima(graph: Graph, scores: Value, size: int) -> Value:
    capacity = graph.op("Shape", scores, start=3)
    missing = graph.op("Mod", graph.op("Neg", capacity), graph.constant([size]))
    pads = graph.op("Concat", graph.constant([0] * 7), missing, axis=0)
    padded = graph.op("Pad", scores, pads, graph.constant(-np.inf, np.float32))
    blocked = graph.reshape(padded, 0, 0, 0, -1, size)
    return graph.op("ReduceMax", blocked, graph.constant([-1]), keepdims=0)
