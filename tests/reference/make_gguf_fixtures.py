"""Makes tiny GGUF files with llama.cpp's converter and quantizer, and what their originals compute.

Needs the `reference` extra, and LLAMA_CPP set to a checkout of llama.cpp that is built in build/:
python -m tests.reference.make_gguf_fixtures [NAME ...]
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import sentencepiece
import torch
import transformers

from resources import RESOURCES
from tests.reference.make_family_fixtures import (
    FIXTURES,
    load,
    make_named,
    randomize,
    rewrite_config,
    rewrite_tensors,
    tiny_config,
)
from tests.support.texts import TEXTS

LLAMA_CPP = Path(os.environ["LLAMA_CPP"])
sys.path[:0] = [str(LLAMA_CPP), str(LLAMA_CPP / "gguf-py")]
OUT = FIXTURES / "gguf"
IDS = np.random.default_rng(0).integers(96, size=40)

NO_WINDOW = {"use_sliding_window": False, "sliding_window": None, "layer_types": None}
PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}}
GEMMA3 = {
    "hidden_size": 32,
    "query_pre_attn_scalar": 24,
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
# The changes to these call for other tensors.
REDRAWN = ("qwen3_moe", "gemma3_text", "lfm2")
# Each family's fixture, what GGUF cannot say about it, and the converter's arguments.
CASES = {
    "llama": ({}, ["--fuse-qkv"]),
    "llama3_rope": ({}, []),
    "mistral": ({"sliding_window": None}, []),
    "qwen2": (NO_WINDOW, []),
    "qwen3": (NO_WINDOW | PLAIN_ROPE, []),
    "smollm3": (NO_WINDOW, []),
    "granite": ({}, []),
    "granite_hybrid": ({"layer_types": ["attention"] * 2}, []),
    "qwen3_moe": ({"use_sliding_window": False, "mlp_only_layers": [], "num_hidden_layers": 2}, []),
    "qwen3_5": ({}, []),
    "qwen3_5_moe": ({}, ["--fuse-gate-up-exps"]),
    "gemma3_text": (GEMMA3, []),
    "gemma4": ({"pad_token_id": 0}, []),
    "gemma4_moe": ({}, []),
    "phi3_longrope": ({}, []),
    "gpt_oss": ({"swiglu_limit": 7.0}, []),
    "gpt_oss_mxfp4": ({"swiglu_limit": 7.0}, []),
    "olmoe": ({"clip_qkv": None, "rms_norm_eps": 1e-5}, []),
    "lfm2": ({"layer_types": ["conv", "full_attention", "conv"], "conv_bias": False}, []),
}
MATRICES = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down"
ENCODINGS = (
    "q4_k q4_k q6_k q5_k q4_0 q8_0 q4_1",
    "q5_0 q5_1 q3_k q2_k iq4_nl iq4_xs mxfp4",
)
TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}[reply]"


def convert(folder, path, *arguments, **methods):
    """`methods` replace those of the converter's class for this model."""
    import conversion
    import convert_hf_to_gguf

    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    command = ["convert", str(folder), "--outfile", str(path), "--model-name", "Tiny", *arguments]
    with patch.object(sys, "argv", command):
        if not methods:
            return convert_hf_to_gguf.main()
        with patch.multiple(conversion.get_model_class(name), **methods):
            return convert_hf_to_gguf.main()


def logits(model):
    return model(torch.from_numpy(IDS)[None]).logits[0].numpy()


def save_drawn(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomize(model)
    model.to(torch.bfloat16).save_pretrained(folder)


def make_family(name, scratch):
    changes, arguments = CASES[name]
    folder = shutil.copytree(FIXTURES / "families" / name, scratch / name)
    rewrite_config(folder, lambda values: values.get("text_config", values).update(changes))
    if name in REDRAWN:
        save_drawn(transformers.AutoConfig.from_pretrained(folder), folder)
    # The converter reads only the size of Gemma's vocabulary from this.
    vocabulary = {"model": {"vocab": list(range(96))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    kind = {"llama": "f32", "mistral": "f16"}.get(name, "bf16")
    arguments = ["--outtype", kind, *arguments]
    convert(folder, OUT / f"{name}.gguf", *arguments, set_vocab=lambda m: m._set_vocab_none())
    if name.endswith("mxfp4"):
        dequantize_mxfp4(folder)
    np.savez(OUT / f"{name}.npz", ids=IDS, logits=logits(load(folder)))


def dequantize_mxfp4(folder):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def change(tensors):
        for stem in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
            parts = tensors.pop(f"{stem}_blocks"), tensors.pop(f"{stem}_scales")
            tensors[stem] = convert_moe_packed_tensors(*parts)

    rewrite_tensors(folder, change)
    rewrite_config(folder, lambda values: values.update(quantization_config=None))


def training_text():
    return [*(RESOURCES / "calibration.txt").read_text().splitlines(), *TEXTS * 3]


def save_ids(name, encode):
    (OUT / f"{name}.json").write_text(json.dumps([encode(text) for text in TEXTS]) + "\n")


def make_quantized(name, scratch):
    """A Llama wide enough for K-quants, with a SentencePiece vocabulary, in two parts."""
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_text()),
        model_writer=model_file,
        model_type="bpe",
        vocab_size=640,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
    )
    save_ids(name, sentencepiece.SentencePieceProcessor(model_proto=model_file.getvalue()).encode)
    shape = {"vocab_size": 640, "hidden_size": 256, "intermediate_size": 256}
    config = tiny_config("llama", shape | {"num_key_value_heads": 1, "tie_word_embeddings": True})
    save_drawn(config, scratch)
    (scratch / "tokenizer.model").write_bytes(model_file.getvalue())
    (scratch / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (scratch / "generation_config.json").write_text(json.dumps({"temperature": 0.7, "top_k": 20}))

    def quantize(source, target, *options):
        for layer, encodings in enumerate(ENCODINGS):
            for matrix, encoding in zip(MATRICES.split(), encodings.split(), strict=True):
                options += ("--tensor-type", f"blk.{layer}.{matrix}.weight={encoding}")
        tool = LLAMA_CPP / "build/bin/llama-quantize"
        subprocess.run([tool, *options, source, target, "Q4_K_M", "1"], check=True)

    convert(scratch, scratch / "parts.gguf", "--outtype", "f16", "--split-max-tensors", "12")
    quantize(scratch / "parts-00001-of-00002.gguf", OUT / name, "--keep-split")
    # transformers reads only a whole file.
    convert(scratch, scratch / "whole.gguf", "--outtype", "f16")
    quantize(scratch / "whole.gguf", scratch / "quantized.gguf")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        scratch, gguf_file="quantized.gguf", dtype=torch.float32
    )
    np.savez(OUT / f"{name}.npz", ids=IDS, logits=logits(model))


def make_vocabulary(name, scratch):
    """The converter knows a word split by a published vocabulary's ids, so it is told this one."""
    split = name.removeprefix("vocabulary_")
    kind = {"qwen2": "Qwen2Tokenizer", "qwen35": "Qwen3_5Tokenizer"}[split]
    tokenizer = getattr(transformers, kind)().train_new_from_iterator([training_text()], 900)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(scratch)
    config = tiny_config("qwen2", {"vocab_size": 912, "architectures": ["Qwen2ForCausalLM"]})
    config.save_pretrained(scratch)
    save_ids(name, tokenizer.encode)
    convert(scratch, OUT / f"{name}.gguf", "--vocab-only", get_vocab_base_pre=lambda *_: split)


def in_scratch(make):
    def run(name):
        OUT.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            make(name, Path(scratch))

    return run


if __name__ == "__main__":
    makers = dict.fromkeys(CASES, make_family) | {"quantized": make_quantized}
    makers |= dict.fromkeys(("vocabulary_qwen2", "vocabulary_qwen35"), make_vocabulary)
    make_named({name: in_scratch(make) for name, make in makers.items()})
