"""Phi-3 and Phi-4: Llama with its projections stored joined, and part of each head turned."""

from engine.architectures.dense import attention_heads, decoder, gated_mlp, sliding_window
from engine.checkpoint.config import Config
from engine.graph.attention import attention
from engine.graph.builder import Graph, Value
from engine.graph.linear import linear
from engine.graph.rope import rope, rope_parameters


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5
    )
    heads, inner = attention_heads(config), config.count("intermediate_size")
    rotary, window = rope(_with_longrope(config), heads.size, partial=True), sliding_window(config)

    def attend(layer: int, x: Value) -> Value:
        name = f"model.layers.{layer}.self_attn"
        qkv = linear(graph, x, f"{name}.qkv_proj", sum(heads.widths))
        attended = attention(graph, name, [qkv], heads, rope=rotary, window=window)
        return linear(graph, attended, f"{name}.o_proj", x.width)

    def feed_forward(layer: int, x: Value) -> Value:
        name = f"model.layers.{layer}.mlp"
        return gated_mlp(graph, x, name, inner, parts=("gate_up_proj", "down_proj"))

    decoder(graph, config, attend, feed_forward)


def _with_longrope(config: Config) -> Config:
    """The first releases call it by two other names."""
    parameters = rope_parameters(config)
    if parameters.get("rope_type") not in ("su", "yarn"):
        return config
    return Config({**config.values, "rope_scaling": {**parameters.values, "rope_type": "longrope"}})
