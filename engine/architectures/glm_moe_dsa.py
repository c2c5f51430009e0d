"""GLM-5: DeepSeek-V3 in which each token attends only to the keys that an indexer chooses (DSA).

From GLM-5.2 on, most layers have no indexer, and share the choice of the last one that has.
"""

from functools import partial

from engine.architectures.deepseek_v3 import experts_decoder, latent_rope, mla
from engine.architectures.dense import Sublayer
from engine.checkpoint.config import Config
from engine.checkpoint.tensors import Weights
from engine.errors import DunnockError
from engine.graph.builder import Graph, Value
from engine.graph.sparse import Selection
from engine.graph.sparse_tokens import TokenIndexer, select_tokens

_KINDS = {"F": "full", "S": "shared"}


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(
        max_position_embeddings=202752,
        rms_norm_eps=1e-5,
        q_lora_rank=2048,
        first_k_dense_replace=3,
        routed_scaling_factor=2.5,
    )
    indexer = _indexer(config)
    has_indexer = [kind == "full" for kind in _indexer_types(config)]
    if not has_indexer[0]:
        raise DunnockError("indexer_types in config.json gives the first layer nothing to share.")
    # An MTP layer without an indexer attends to everything.
    has_indexer.append(graph.has(f"{_indexer_name(config.layer_count)}.wk.weight"))

    def attention(graph: Graph) -> Sublayer:
        latest: Selection | None = None

        def select(layer: int, x: Value, query_latent: Value) -> Selection | None:
            nonlocal latest
            if has_indexer[layer]:
                latest = select_tokens(graph, _indexer_name(layer), x, query_latent, indexer)
            return latest

        return lambda layer, x: mla(graph, config, layer, x, partial(select, layer, x))

    experts_decoder(graph, config, attention)


def recognises(config: Config, weights: Weights | None) -> bool:
    """Until the tensors are at hand, as before a download, the config's fields must do."""
    if weights is None:
        return bool(config.get("kv_lora_rank") and config.get("index_topk"))
    return f"{_indexer_name(0)}.wq_b.weight" in weights


def _indexer_name(layer: int) -> str:
    return f"model.layers.{layer}.self_attn.indexer"


def _indexer(config: Config) -> TokenIndexer:
    config.choice("indexer_rope_interleave", [True], True)
    config.choice("rope_interleave", [True], True)
    rope = latent_rope(config)
    return TokenIndexer(
        config.count("index_n_heads", 32),
        config.count("index_head_dim", 128, least=rope.width),
        config.count("index_topk", 2048),
        rope,
    )


def _indexer_types(config: Config) -> list[str]:
    """Configs give a list, a pattern such as "FSSF", or an interval."""
    if not config.get("indexer_types") and (pattern := config.get("index_topk_pattern")):
        listed = [_KINDS.get(each, each) for each in pattern] if type(pattern) is str else pattern
        spelled_out = Config({**config.values, "index_topk_pattern": listed})
        return spelled_out.per_layer("index_topk_pattern", _KINDS.values(), [])
    interval = max(config.count("index_topk_freq", 1, least=0), 1)
    offset = config.count("index_skip_topk_offset", 2, least=0)
    by_interval = [
        "shared" if max(layer - offset + 1, 0) % interval else "full"
        for layer in range(config.layer_count)
    ]
    return config.per_layer("indexer_types", _KINDS.values(), by_interval)
