"""OLMoE: many small experts, and queries and keys normalized across all heads at once."""

from engine.architectures.dense import attention_heads, config_norm, decoder, project_qkv
from engine.architectures.qwen3_moe import routed_experts
from engine.checkpoint.config import Config
from engine.graph.activation import clip
from engine.graph.attention import attention
from engine.graph.builder import Graph, Value
from engine.graph.linear import linear
from engine.graph.rope import rope


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(max_position_embeddings=4096, rms_norm_eps=1e-5)
    norm, heads = config_norm(graph, config), attention_heads(config)
    bias = config.flag("attention_bias")

    def attend(layer: int, x: Value) -> Value:
        name = f"model.layers.{layer}.self_attn"
        query, key, value = graph.split(
            project_qkv(graph, x, name, heads, bias=bias), *heads.widths
        )
        qkv = [norm(query, f"{name}.q_norm"), norm(key, f"{name}.k_norm"), value]
        if config.get("clip_qkv") is not None:
            qkv = [clip(graph, each, config.number("clip_qkv")) for each in qkv]
        attended = attention(graph, name, qkv, heads, rope=rope(config, heads.size))
        return linear(graph, attended, f"{name}.o_proj", x.width, bias=bias)

    def feed_forward(layer: int, x: Value) -> Value:
        return routed_experts(graph, config, f"model.layers.{layer}.mlp", x, "intermediate_size")

    decoder(graph, config, attend, feed_forward)
