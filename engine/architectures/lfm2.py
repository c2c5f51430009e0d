"""LFM2: most layers mix tokens by a short gated convolution, and the rest by attention."""

import math

from engine.architectures.dense import (
    attention_heads,
    decoder,
    gated_mlp,
    listed_layers,
    project_qkv,
)
from engine.checkpoint.config import MAX_COUNT, Config
from engine.graph.attention import attention
from engine.graph.builder import Graph, Value
from engine.graph.convolution import MOST_TAPS, convolve
from engine.graph.linear import linear
from engine.graph.norm import Norm
from engine.graph.rope import rope


def build(graph: Graph, config: Config) -> None:
    tied = config.flag("tie_embedding", config.flag("tie_word_embeddings", True))
    config = Config({**config.values, "tie_word_embeddings": tied}).with_defaults(
        max_position_embeddings=128000, num_key_value_heads=8, rope_theta=1_000_000.0
    )
    norm, heads = Norm(graph, config.number("norm_eps", 1e-5)), attention_heads(config)
    kinds = ("conv", "full_attention")
    attending = listed_layers(config, "full_attn_idxs", range(config.layer_count))
    listed = [kinds[layer in attending] for layer in range(config.layer_count)]
    layer_types = config.per_layer("layer_types", kinds, listed)

    def mix(layer: int, x: Value) -> Value:
        if layer_types[layer] == "conv":
            return _gated_convolution(graph, config, f"model.layers.{layer}.conv", x)
        name = f"model.layers.{layer}.self_attn"
        query, key, value = graph.split(project_qkv(graph, x, name, heads), *heads.widths)
        query = norm.per_head(query, f"{name}.q_layernorm", heads.size)
        key = norm.per_head(key, f"{name}.k_layernorm", heads.size)
        attended = attention(graph, name, [query, key, value], heads, rope=rope(config, heads.size))
        return linear(graph, attended, f"{name}.out_proj", x.width)

    def feed_forward(layer: int, x: Value) -> Value:
        name = f"model.layers.{layer}.feed_forward"
        return gated_mlp(graph, x, name, _inner_width(config), parts=("w1", "w3", "w2"))

    decoder(
        graph,
        config,
        mix,
        feed_forward,
        norm=norm,
        layer_norms=("operator_norm", "ffn_norm"),
        final_norm="model.embedding_norm",
    )


def _gated_convolution(graph: Graph, config: Config, name: str, x: Value) -> Value:
    bias, taps = config.flag("conv_bias"), config.count("conv_L_cache", 3, least=2, most=MOST_TAPS)
    projected = linear(graph, x, f"{name}.in_proj", 3 * x.width, bias=bias)
    gate_in, gate_out, values = graph.split(projected, x.width, x.width, x.width)
    mixed = convolve(graph, graph.op("Mul", gate_in, values), {f"{name}.conv": x.width}, taps)
    if bias:
        mixed = graph.op("Add", mixed, graph.vector(f"{name}.conv.bias", x.width))
    return linear(graph, graph.op("Mul", gate_out, mixed), f"{name}.out_proj", x.width, bias=bias)


def _inner_width(config: Config) -> int:
    """The stated width may be that of an ungated MLP with as many weights."""
    width = config.count("block_ff_dim", config.count("intermediate_size", 12288))
    if not config.flag("block_auto_adjust_ff_dim", True):
        return width
    width = 2 * width // 3
    if config.values.get("block_ffn_dim_multiplier", 1) is None:
        return width
    width = int(min(width * config.number("block_ffn_dim_multiplier", 1), MAX_COUNT))
    multiple = config.count("block_multiple_of", 256)
    return math.ceil(width / multiple) * multiple
