"""Granite 4, in the variants that have neither Mamba layers nor routed experts."""

from engine.architectures.dense import gated_mlp
from engine.architectures.granite import scaled_decoder
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value


def build(graph: Graph, config: Config) -> None:
    layer_types = config.get("layers_block_type", ["mamba"] * config.layer_count)
    config.per_layer("layer_types", ("attention", "full_attention"), layer_types)
    config.choice("num_local_experts", [0], 8)
    positions = config.choice("position_embedding_type", ("rope", "nope"), "nope")
    inner = config.count("shared_intermediate_size", 1024)

    def shared_mlp(layer: int, x: Value) -> Value:
        name = f"model.layers.{layer}.shared_mlp"
        return gated_mlp(graph, x, name, inner, parts=("input_linear", "output_linear"))

    scaled_decoder(graph, config, shared_mlp, rotary=positions == "rope")
