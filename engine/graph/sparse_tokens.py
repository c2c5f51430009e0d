"""The indexer of DeepSeek sparse attention (DSA), which chooses single tokens for all heads."""

from dataclasses import dataclass

import numpy as np

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import LENGTH, Graph, Value
from engine.graph.derived import derived
from engine.graph.linear import linear
from engine.graph.rope import Rope, rotate
from engine.graph.sparse import (
    Selection,
    causal_bias,
    dot_products,
    in_turns,
    places,
    selection,
    top_places,
    unsqueeze,
)

_EPSILON = 1e-6


@dataclass(frozen=True)
class TokenIndexer:
    heads: int
    size: int
    chosen: int
    rope: Rope


def select_tokens(
    graph: Graph, name: str, x: Value, query_latent: Value, indexer: TokenIndexer
) -> Selection:
    """A key scores the sum over heads of weight * relu(query . key).

    The paper's constant factors are left out, as they cannot change the order.
    """
    heads, size = indexer.heads, indexer.size
    query = linear(graph, query_latent, f"{name}.wq_b", heads * size)
    key = linear(graph, x, f"{name}.wk", size)
    with graph.scope("attention", name):
        affine = (graph.vector(f"{name}.k_norm.{part}", size) for part in ("weight", "bias"))
        key = graph.op("LayerNormalization", key, *affine, axis=-1, epsilon=_EPSILON)
        query, key = (rotate(graph, each, indexer.rope, size) for each in (query, key))
        keys = graph.remember(f"{name}.past_key", unsqueeze(graph, key, 0), 1, size)
        # The publisher leaves this one out of quantization too.
        weigher = Tensor(f"{name}.weights_proj.weight", (heads, x.width))
        weights = graph.op("MatMul", x, derived(graph, np.transpose, weigher))

        def score(query: Value, weights: Value) -> Value:
            return graph.op("MatMul", weights, graph.op("Relu", dot_products(graph, query, keys)))

        query = graph.reshape(query, 1, 1, -1, heads, size)
        scores = in_turns(graph, score, query, graph.reshape(weights, 1, 1, -1, 1, heads))
        scores = graph.op("Squeeze", scores, graph.constant([3]))
        scores = graph.op("Add", scores, causal_bias(graph, places(graph, keys, 2)))
        best = top_places(graph, scores, indexer.chosen, graph.cast(LENGTH, np.int64))
        return selection(graph, best)
