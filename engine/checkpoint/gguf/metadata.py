"""From GGUF's metadata to the fields of config.json that all families have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from engine.checkpoint.config import MAX_LAYERS, Config
from engine.checkpoint.gguf.fields import LongArray
from engine.checkpoint.gguf.header import Header
from engine.errors import DunnockError

Fields = dict[str, Any]

_ROPE_FIELDS = {
    "rope_theta": "rope.freq_base",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "attention_factor": "rope.scaling.yarn_attn_factor",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "truncate": "rope.scaling.yarn_truncate",
}


@dataclass(frozen=True)
class Source:
    header: Header
    # A small tensor's values. It gives none if only the header is at hand.
    values_of: Callable[[str], list[float]]

    @cached_property
    def keys(self) -> Config:
        """Without the architecture's prefix. A list for each layer reads as its largest entry."""
        prefix = f"{self.header.architecture}."
        own = {k.removeprefix(prefix): v for k, v in self.header.metadata.items()}
        own = {k: "a long list" if isinstance(v, LongArray) else v for k, v in own.items()}
        return Config(
            {k: max(v, default=None) if isinstance(v, list) else v for k, v in own.items()},
            "the GGUF file",
        )

    @property
    def layer_count(self) -> int:
        guessing = self.keys.count("nextn_predict_layers", 0, least=0)
        return self.keys.count("block_count", most=MAX_LAYERS, least=guessing + 1) - guessing

    def per_layer(self, key: str, default: list[Any] | None = None) -> list[Any]:
        values = self.header.metadata.get(f"{self.header.architecture}.{key}", default)
        if not isinstance(values, list | LongArray):
            return [values] * self.layer_count
        if isinstance(values, LongArray) or len(values) < self.layer_count:
            raise DunnockError(f"{key} in the GGUF file does not have an entry for each layer.")
        return values[: self.layer_count]

    def renamed(self, names: Mapping[str, str]) -> Fields:
        return {new: self.keys.get(old) for new, old in names.items() if old in self.keys.values}

    def has(self, tensor: str) -> bool:
        return tensor in self.header.tensors


def common(source: Source) -> Fields:
    keys = source.keys
    width, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    head_size = keys.count("attention.key_length", width // heads)
    embedding = source.header.tensors.get("token_embd.weight")
    tokens = source.header.metadata.get("tokenizer.ggml.tokens")
    listed = len(tokens) if isinstance(tokens, list | LongArray) else 0
    return {
        "vocab_size": embedding.shape[0] if embedding else listed or keys.get("vocab_size"),
        "hidden_size": width,
        "intermediate_size": keys.get("feed_forward_length"),
        "num_hidden_layers": source.layer_count,
        "num_attention_heads": heads,
        "num_key_value_heads": keys.count("attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": keys.count("context_length"),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "sliding_window": keys.get("attention.sliding_window"),
        "final_logit_softcapping": keys.get("final_logit_softcapping"),
        "partial_rotary_factor": keys.count("rope.dimension_count", head_size) / head_size,
        "rope_parameters": rope_fields(source),
        "attention_bias": source.has("blk.0.attn_output.bias"),
        "mlp_bias": source.has("blk.0.ffn_down.bias"),
        # The file has a head of its own only if it is not tied, and then that one is used.
        "tie_word_embeddings": True,
    }


def rope_fields(source: Source) -> Fields:
    fields = source.renamed(_ROPE_FIELDS)
    # Llama 3's slowdown of each pair is stored as a tensor, like the two of longrope.
    fixed = source.values_of("rope_freqs.weight")
    if short := source.values_of("rope_factors_short.weight") or fixed:
        return fields | {
            "rope_type": "longrope",
            "short_factor": short,
            "long_factor": source.values_of("rope_factors_long.weight") or fixed,
            "attention_factor": source.keys.get("rope.scaling.attn_factor", 1.0),
        }
    # The first files to be stretched name no type, and may name the factor otherwise.
    fields = source.renamed({"factor": "rope.scale_linear"}) | fields
    kinds = "none", "linear", "yarn", "longrope"
    kind = source.keys.choice("rope.scaling.type", kinds, kinds[bool(fields.get("factor"))])
    return fields | {"rope_type": kind if kind in ("linear", "yarn") else "default"}
