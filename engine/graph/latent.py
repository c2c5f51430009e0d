"""Multi-head latent attention (MLA), whose cache holds one short vector a token for all heads.

Keys and values are never expanded. Their projection, `kv_b_proj`, is linear, so its key half is
applied to the query instead, and its value half to the weighted sum of the latents.
"""

from collections.abc import Callable
from dataclasses import dataclass

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import Graph, Value
from engine.graph.latent_heads import expansion
from engine.graph.linear import fused_linear, linear
from engine.graph.norm import rms_norm
from engine.graph.rope import Rope, rotate
from engine.graph.sparse import (
    Selection,
    attend_to_chosen,
    causal_bias,
    places,
    unsqueeze,
    weighted_values,
)

# The publishers' code and transformers give these two norms no part of the config.
_EPSILON = 1e-6


@dataclass(frozen=True)
class LatentHeads:
    count: int
    # Zero where the query is projected in one step.
    query_rank: int
    rank: int
    # A key has channels of its head's own, then the rotary ones that all heads share.
    own_size: int
    shared_size: int
    value_size: int

    @property
    def key_size(self) -> int:
        return self.own_size + self.shared_size


def latent_attention(
    graph: Graph,
    name: str,
    x: Value,
    heads: LatentHeads,
    *,
    rope: Rope | None,
    scale: float,
    bias: bool = False,
    select: Callable[[Value], Selection | None] = lambda query_latent: None,
) -> Value:
    """[1, tokens, heads * value_size], ready for a gate or the output projection.

    `select` may narrow the keys that each token sees.
    """
    query, query_latent, latent, shared_key = _projections(graph, name, x, heads, bias)
    chosen = select(query_latent)
    rows = heads.count * (heads.own_size + heads.value_size)
    into_latent, out_of_latent = expansion(
        graph, Tensor(f"{name}.kv_b_proj.weight", (rows, heads.rank)), heads.count, heads.own_size
    )
    with graph.scope("attention", name):
        by_head = graph.reshape(query, -1, heads.count, heads.key_size)
        own, shared = graph.split(by_head, heads.own_size, heads.shared_size)
        if rope:
            shared_key = rotate(graph, shared_key, rope, heads.shared_size)
            shared = graph.reshape(shared, 1, -1, heads.count * heads.shared_size)
            shared = rotate(graph, shared, rope, heads.shared_size)
            shared = graph.reshape(shared, -1, heads.count, heads.shared_size)
        size = heads.rank + heads.shared_size
        key = unsqueeze(graph, graph.op("Concat", latent, shared_key, axis=-1), 0)
        cache = graph.remember(f"{name}.past_latent", key, 1, size)
        query = graph.op("Concat", into_latent(own), shared, axis=-1)
        query = graph.reshape(query, 1, 1, -1, heads.count, size)
        # Summing the shared channels too is cheaper than copying the latents out of the cache.
        if chosen:
            summed = attend_to_chosen(graph, query, cache, cache, chosen, scale)
        else:
            hidden = unsqueeze(graph, causal_bias(graph, places(graph, cache, 2)), -2)
            summed = weighted_values(graph, query, cache, cache, hidden, scale)
        summed = graph.reshape(summed, -1, heads.count, size)
        attended = out_of_latent(graph.split(summed, heads.rank, heads.shared_size)[0])
        return graph.reshape(attended, 1, -1, heads.count * heads.value_size)


def _projections(
    graph: Graph, name: str, x: Value, heads: LatentHeads, bias: bool
) -> tuple[Value, Value, Value, Value]:
    """The query, what it was projected from, the latent, and the key's shared channels."""
    query_width = heads.count * heads.key_size
    compressing = {f"{name}.kv_a_proj_with_mqa": heads.rank + heads.shared_size}
    if heads.query_rank:
        widths = {f"{name}.q_a_proj": heads.query_rank} | compressing
        source, compressed = graph.split(
            fused_linear(graph, x, widths, bias=bias), *widths.values()
        )
        source = rms_norm(graph, source, f"{name}.q_a_layernorm", _EPSILON)
        query = linear(graph, source, f"{name}.q_b_proj", query_width)
    else:
        source, query = x, linear(graph, x, f"{name}.q_proj", query_width)
        compressed = fused_linear(graph, x, compressing, bias=bias)
    latent, shared_key = graph.split(compressed, heads.rank, heads.shared_size)
    return query, source, rms_norm(graph, latent, f"{name}.kv_a_layernorm", _EPSILON), shared_key
