"""GLM-4.5 to 4.7: DeepSeek-V3's experts, with grouped-query attention that turns half a head."""

from functools import partial

from engine.architectures.deepseek_v3 import experts_decoder
from engine.architectures.dense import Sublayer, attention_heads, config_norm, self_attention
from engine.checkpoint.config import Config
from engine.graph.builder import Graph
from engine.graph.rope import rope


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        num_key_value_heads=8,
        partial_rotary_factor=0.5,
        first_k_dense_replace=1,
    )

    def attention(graph: Graph) -> Sublayer:
        return partial(
            self_attention,
            graph,
            config,
            output_bias=False,
            head_norm=config_norm(graph, config) if config.flag("use_qk_norm") else None,
            rotary=rope(config, attention_heads(config).size, partial=True),
        )

    experts_decoder(graph, config, attention)
