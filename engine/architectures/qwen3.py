"""Qwen3: Qwen2 with each query and key head normalized, in place of the biases."""

from functools import partial

from engine.architectures.dense import config_norm, decoder, mlp, self_attention
from engine.architectures.qwen2 import late_layer_windows
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(max_position_embeddings=32768, head_dim=128)
    windows, norm = late_layer_windows(config), config_norm(graph, config)

    def attend(layer: int, x: Value) -> Value:
        return self_attention(graph, config, layer, x, head_norm=norm, window=windows[layer])

    decoder(graph, config, attend, partial(mlp, graph, config))
