"""A PEFT adapter's adapter_config.json."""

import math
import re
from functools import cached_property
from pathlib import Path

from engine.checkpoint.base import ADAPTER_CONFIG
from engine.checkpoint.config import Config
from engine.checkpoint.files import read_object
from engine.errors import DunnockError

_VARIANTS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "BD-LoRA",
    "alora_invocation_tokens": "Activated LoRA",
    "arrow_config": "Arrow",
    "layer_replication": "replicated layers",
    "target_parameters": "LoRA on bare parameters",
}
# PEFT switches its variants on with fields named use_... and ..._config. These are not variants.
_HARMLESS = (
    "use_rslora",
    "eva_config",
    "loftq_config",
    "megatron_config",
    "runtime_config",
    "corda_config",
)
# The others, such as PiSSA, also rewrite the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_MOST_PATTERNS = 4096
# More repetitions and groups than these could make a pattern take years to match.
_MOST_PATTERN_BRANCHES = 3


class LoraSettings:
    def __init__(self, folder: Path) -> None:
        self.config = Config(read_object(folder / ADAPTER_CONFIG), ADAPTER_CONFIG)
        self.config.choice("peft_type", ["LORA"])
        self.config.choice("task_type", ["CAUSAL_LM"], "CAUSAL_LM")
        for name, value in self.config.values.items():
            is_switch = name.startswith("use_") or name.endswith("_config")
            if value and (name in _VARIANTS or (is_switch and name not in _HARMLESS)):
                raise DunnockError(
                    f"This adapter uses {_VARIANTS.get(name, 'a variant of LoRA')} ({name:.80}), "
                    "which Dunnock cannot merge. Merge it with PEFT, and open the result."
                )
        self.config.choice("init_lora_weights", _PLAIN_STARTS, True)

    def scale(self, module: str, rank: int) -> float:
        """The rank is the tensors' own, which is what `rank_pattern` gave them."""
        key = next((key for key, pattern in self._patterns.items() if pattern.match(module)), None)
        patterns = self.config.section("alpha_pattern")
        alpha = patterns.number(key) if key else self.config.number("lora_alpha", 8)
        return alpha / max(math.sqrt(rank) if self.config.flag("use_rslora") else rank, 1)

    def copies(self, module: str) -> bool:
        names = self.config.get("modules_to_save", [])
        is_listed = isinstance(names, list) and module.endswith(tuple(map(str, names)))
        return is_listed and not self.config.flag("ensure_weight_tying")

    def trained_tokens(self, module: str, vocabulary: int) -> tuple[int, ...]:
        tokens = self.config.get("trainable_token_indices")
        if isinstance(tokens, dict):
            tokens = next((ids for name, ids in tokens.items() if module.endswith(name)), None)
        if not isinstance(tokens, list) or not all(
            type(token) is int and 0 <= token < vocabulary for token in tokens
        ):
            raise DunnockError(
                f"trainable_token_indices in {ADAPTER_CONFIG} must list ids below {vocabulary}. "
                "If tokens were added, save the adapter with save_embedding_layers=True."
            )
        return tuple(tokens)

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        keys = self.config.section("alpha_pattern").values
        if len(keys) > _MOST_PATTERNS:
            raise DunnockError(f"alpha_pattern has more than {_MOST_PATTERNS:,} entries.")
        return {key: _compiled(key) for key in keys}


def _compiled(key: str) -> re.Pattern[str]:
    problem = f"{key!r:.80} in the alpha_pattern of {ADAPTER_CONFIG}"
    if len(re.findall(r"[*+?{(]", key)) > _MOST_PATTERN_BRANCHES or re.search(r"\)[*+{]", key):
        raise DunnockError(f"{problem} has too many repetitions or groups.")
    try:
        return re.compile(rf"(.*\.)?({key})$")
    except (re.error, OverflowError) as error:
        raise DunnockError(f"{problem} is not a valid pattern.") from error
