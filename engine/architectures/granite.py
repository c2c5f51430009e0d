"""Granite 3: Llama with multipliers on the embedding, attention, residuals and logits."""

from functools import partial

from engine.architectures.dense import Sublayer, decoder, mlp, self_attention
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    scaled_decoder(graph, config, partial(mlp, graph, config, bias=config.flag("mlp_bias")))


def scaled_decoder(
    graph: Graph, config: Config, feed_forward: Sublayer, *, rotary: bool = True
) -> None:
    config = config.with_defaults(max_position_embeddings=2048)
    scale = config.number("attention_multiplier", 1.0)
    residual_scale = config.number("residual_multiplier", 1.0)

    def attend(layer: int, x: Value) -> Value:
        return self_attention(graph, config, layer, x, rotary=rotary, scale=scale)

    decoder(
        graph,
        config,
        lambda layer, x: graph.scale(attend(layer, x), residual_scale),
        lambda layer, x: graph.scale(feed_forward(layer, x), residual_scale),
        embedding_scale=config.number("embedding_multiplier", 1.0),
        logit_scale=1 / config.number("logits_scaling", 1.0),
    )
