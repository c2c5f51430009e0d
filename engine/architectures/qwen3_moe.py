"""Qwen3-MoE: Qwen3's attention, with routed experts in place of the MLPs."""

from engine.architectures.dense import config_norm, decoder, mlp, self_attention, sliding_window
from engine.checkpoint.config import Config
from engine.errors import DunnockError
from engine.graph.builder import Graph, Value
from engine.graph.experts import MAX_EXPERTS, experts
from engine.graph.experts_layout import either_layout
from engine.graph.router import softmax_router


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(max_position_embeddings=32768, sliding_window=4096)
    window = sliding_window(config) if config.flag("use_sliding_window") else None
    norm, step = config_norm(graph, config), config.count("decoder_sparse_step", 1)
    dense_layers = config.get("mlp_only_layers", [])
    if not isinstance(dense_layers, list):
        raise DunnockError("mlp_only_layers in config.json must be a list.")

    def attend(layer: int, x: Value) -> Value:
        return self_attention(graph, config, layer, x, head_norm=norm, window=window)

    def feed_forward(layer: int, x: Value) -> Value:
        if layer in dense_layers or (layer + 1) % step:
            return mlp(graph, config, layer, x)
        return routed_experts(graph, config, f"model.layers.{layer}.mlp", x)

    decoder(graph, config, attend, feed_forward)


def routed_experts(
    graph: Graph, config: Config, name: str, x: Value, inner_field: str = "moe_intermediate_size"
) -> Value:
    routing = softmax_router(
        graph,
        x,
        f"{name}.gate",
        config.count("num_experts", config.get("num_local_experts"), most=MAX_EXPERTS),
        config.count("num_experts_per_tok", 8),
        renormalize=config.flag("norm_topk_prob"),
    )
    layout = either_layout(graph, f"{name}.experts", config.count(inner_field))
    return experts(graph, x, routing, layout)
