"""DeepSeek-V3 and R1: latent attention, routed and shared experts, and an MTP layer."""

import math
from collections.abc import Callable
from functools import partial

from engine.architectures.dense import Sublayer, gated_mlp, mlp
from engine.architectures.mtp import MtpNames, decoder_with_mtp
from engine.checkpoint.config import Config
from engine.graph.builder import Graph, Value
from engine.graph.experts import experts
from engine.graph.experts_layout import either_layout
from engine.graph.latent import LatentHeads, latent_attention
from engine.graph.linear import linear
from engine.graph.rope import Rope, rope, rope_parameters
from engine.graph.router import sigmoid_router
from engine.graph.sparse import Selection

_WIDEST = 2**16


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=4096,
        q_lora_rank=1536,
        first_k_dense_replace=3,
        n_group=8,
        topk_group=4,
        routed_scaling_factor=2.5,
    )
    experts_decoder(graph, config, lambda graph: partial(mla, graph, config))


def experts_decoder(graph: Graph, config: Config, attention: Callable[[Graph], Sublayer]) -> None:
    """Everything but the attention, which is all that GLM's families change."""
    first_sparse = config.count("first_k_dense_replace", least=0)
    kinds = ("dense", "sparse")
    by_position = [kinds[layer >= first_sparse] for layer in range(config.layer_count)]
    # The last is the MTP layer's.
    layer_types = [*config.per_layer("mlp_layer_types", kinds, by_position), "sparse"]

    def feed_forward(graph: Graph, layer: int, x: Value) -> Value:
        block = mlp if layer_types[layer] == "dense" else _mixture
        return block(graph, config, layer, x)

    extra = f"model.layers.{config.layer_count}"
    parts = (f"{extra}.{part}" for part in ("enorm", "hnorm", "eh_proj", "shared_head.norm"))
    decoder_with_mtp(
        graph,
        config,
        lambda graph: (attention(graph), partial(feed_forward, graph)),
        MtpNames(extra, *parts),
    )


def mla(
    graph: Graph,
    config: Config,
    layer: int,
    x: Value,
    select: Callable[[Value], Selection | None] = lambda query_latent: None,
) -> Value:
    name, heads = f"model.layers.{layer}.self_attn", latent_heads(config)
    bias, scale = config.flag("attention_bias"), _sharpening(config) * heads.key_size**-0.5
    attended = latent_attention(
        graph, name, x, heads, rope=latent_rope(config), scale=scale, bias=bias, select=select
    )
    return linear(graph, attended, f"{name}.o_proj", x.width, bias=bias)


def latent_heads(config: Config) -> LatentHeads:
    sizes = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    return LatentHeads(
        config.count("num_attention_heads"),
        config.count("q_lora_rank", 0, least=0),
        *(config.count(name, most=_WIDEST) for name in sizes),
    )


def latent_rope(config: Config) -> Rope:
    interleaved = config.flag("rope_interleave", True)
    return rope(config, latent_heads(config).shared_size, interleaved=interleaved)


def _sharpening(config: Config) -> float:
    """Here YaRN also scales the channels that do not turn."""
    parameters = rope_parameters(config)
    if parameters.get("rope_type") == "default" or not parameters.get("mscale_all_dim"):
        return 1.0
    stretch = math.log(max(parameters.number("factor"), 1))
    return (1 + 0.1 * parameters.number("mscale_all_dim") * stretch) ** 2


def _mixture(graph: Graph, config: Config, layer: int, x: Value) -> Value:
    config.choice("scoring_func", ["sigmoid"], "sigmoid")
    config.choice("topk_method", ["noaux_tc"], "noaux_tc")
    config.choice("moe_layer_freq", [1], 1)
    name, inner = f"model.layers.{layer}.mlp", config.count("moe_intermediate_size")
    routing = sigmoid_router(
        graph,
        x,
        f"{name}.gate",
        config.count("n_routed_experts", config.get("num_experts"), most=_WIDEST),
        config.count("num_experts_per_tok"),
        correction=f"{name}.gate.e_score_correction_bias",
        groups=config.count("n_group", 1),
        kept_groups=config.count("topk_group", 1),
        renormalize=config.flag("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 1.0),
    )
    routed = experts(graph, x, routing, either_layout(graph, f"{name}.experts", inner))
    if shared := config.count("n_shared_experts", 1, least=0):
        return graph.op(
            "Add", routed, gated_mlp(graph, x, f"{name}.shared_experts", shared * inner)
        )
    return routed
