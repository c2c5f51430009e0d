"""Qwen2 and 2.5: biases on the query, key and value, and a window on the later layers."""

from functools import partial

from engine.architectures.dense import decoder, layer_windows, mlp, self_attention
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(max_position_embeddings=32768)
    windows = late_layer_windows(config)

    def attend(layer: int, x: Value) -> Value:
        window = windows[layer]
        return self_attention(graph, config, layer, x, bias=True, output_bias=False, window=window)

    decoder(graph, config, attend, partial(mlp, graph, config))


def late_layer_windows(config: Config) -> list[int | None]:
    first_sliding = config.count("max_window_layers", 28, least=0)
    slides = [layer >= first_sliding for layer in range(config.layer_count)]
    return layer_windows(config.with_defaults(sliding_window=4096), slides)
