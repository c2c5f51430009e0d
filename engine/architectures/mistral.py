"""Mistral: Llama without biases, and with one sliding window for every layer."""

from functools import partial

from engine.architectures.dense import decoder, mlp, self_attention, sliding_window
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=131072, num_key_value_heads=8, sliding_window=4096
    )
    # Ministral lists sliding and full layers under Mistral's name.
    kinds = ("sliding_attention", "full_attention")
    layer_types = config.per_layer("layer_types", kinds, [kinds[0]] * config.layer_count)

    def attend(layer: int, x: Value) -> Value:
        window = sliding_window(config) if layer_types[layer] == kinds[0] else None
        return self_attention(graph, config, layer, x, bias=False, window=window)

    decoder(graph, config, attend, partial(mlp, graph, config))
