"""Llama 2 and 3, and the many models that share their layout, such as SmolLM2."""

from functools import partial

from engine.architectures.dense import decoder, mlp, self_attention
from engine.checkpoint.config import Config
from engine.graph.builder import Graph


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(max_position_embeddings=2048)
    decoder(
        graph,
        config,
        partial(self_attention, graph, config),
        partial(mlp, graph, config, bias=config.flag("mlp_bias")),
    )
