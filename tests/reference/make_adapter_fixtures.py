"""Makes LoRA adapters for the tiny checkpoints with PEFT, and saves what PEFT computes from them.

Needs the `reference` extra: python -m tests.reference.make_adapter_fixtures [NAME ...]
"""

import shutil

import numpy as np
import torch
from peft import LoraConfig, get_peft_model

from tests.reference.make_family_fixtures import FIXTURES, load, make_named

ATTENTION = ["q_proj", "v_proj"]
GROWN = 100
# name: (base, vocabulary, settings). The base llama3_rope has a tied head.
CASES = {
    "patterns": (
        "llama",
        None,
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"k_proj": 2, "model.layers.1.mlp.up_proj": 7},
            "alpha_pattern": {r"layers\.0\..*\.q_proj": 3, "q_proj": 20, "proj": 99},
        },
    ),
    "biases": ("llama", None, {"target_modules": ATTENTION, "bias": "all", "lora_bias": True}),
    "saved_modules": (
        "llama3_rope",
        None,
        {"target_modules": ATTENTION, "modules_to_save": ["embed_tokens", "input_layernorm"]},
    ),
    "tied_head": ("llama3_rope", None, {"target_modules": ["lm_head"]}),
    "tied_together": (
        "llama3_rope",
        None,
        {"target_modules": ["embed_tokens", "lm_head"], "ensure_weight_tying": True},
    ),
    "added_tokens": (
        "llama",
        GROWN,
        {"target_modules": ATTENTION, "modules_to_save": ["embed_tokens", "lm_head"]},
    ),
    "added_tokens_tied": ("llama3_rope", GROWN, {"target_modules": ["embed_tokens", "o_proj"]}),
    "trained_tokens": (
        "llama3_rope",
        GROWN,
        {"target_modules": ATTENTION, "trainable_token_indices": [99, 3, 97]},
    ),
    "fused": ("phi3", None, {"target_modules": ["qkv_proj", "gate_up_proj"]}),
}


def make(name):
    base, vocabulary, settings = CASES[name]
    torch.manual_seed(0)
    model = load(FIXTURES / "families" / base)
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **settings))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(0.05 * torch.randn_like(weight))
    model.peft_config["default"].base_model_name_or_path = base
    folder = FIXTURES / "adapters" / name
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, save_embedding_layers=bool(vocabulary))
    (folder / "README.md").unlink()
    ids = np.arange(vocabulary or 96)[::-3].copy()
    logits = model.eval()(torch.from_numpy(ids)[None]).logits[0].numpy()
    np.savez(folder / "reference.npz", ids=ids, logits=logits)


if __name__ == "__main__":
    make_named(dict.fromkeys(CASES, make))
