"""SmolLM3: Llama in which every fourth layer has no position embedding."""

from functools import partial

from engine.architectures.dense import decoder, layer_windows, mlp, self_attention
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=32768,
        num_key_value_heads=4,
        rope_theta=2_000_000.0,
        tie_word_embeddings=True,
    )
    interval = config.count("no_rope_layer_interval", 4)
    by_interval = [(layer + 1) % interval != 0 for layer in range(config.layer_count)]
    # Despite the field's name, a 1 marks a layer that does use RoPE.
    rotary = config.per_layer("no_rope_layers", (0, 1), by_interval)
    windows = layer_windows(config, [not uses_rope for uses_rope in rotary])

    def attend(layer: int, x: Value) -> Value:
        turns = bool(rotary[layer])
        return self_attention(graph, config, layer, x, rotary=turns, window=windows[layer])

    decoder(graph, config, attend, partial(mlp, graph, config, bias=config.flag("mlp_bias")))
