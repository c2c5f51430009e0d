"""GLM-4.7-Flash: DeepSeek-V3 at a size for desktops."""

from engine.architectures import deepseek_v3
from engine.checkpoint.config import Config
from engine.graph.builder import Graph


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=202752,
        rms_norm_eps=1e-5,
        q_lora_rank=768,
        first_k_dense_replace=1,
        n_group=1,
        topk_group=1,
        routed_scaling_factor=1.8,
    )
    deepseek_v3.build(graph, config)
