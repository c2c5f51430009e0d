"""Writes a dense Granite 4.0 as a GGUF file for llama-server, whose own converter needs torch."""

import json

import gguf
import ml_dtypes  # noqa: F401 - lets safetensors read bfloat16
import numpy as np
from safetensors.numpy import load_file

_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "shared_mlp.output_linear": "ffn_down",
}


def write_granite(folder, path):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "granite")
    _add_sizes(writer, config)
    _add_vocabulary(writer, folder)
    for name, array in _tensors(load_file(folder / "model.safetensors"), config):
        kind = gguf.GGMLQuantizationType["Q8_0" if array.ndim == 2 else "F32"]
        stored = gguf.quantize(array.astype(np.float32), kind)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_sizes(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    marked = {t: kinds.CONTROL if added[t]["special"] else kinds.USER_DEFINED for t in added}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([marked.get(token, kinds.NORMAL) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def _tensors(stored, config):
    head_size = config["hidden_size"] // config["num_attention_heads"]
    yield "token_embd", stored["model.embed_tokens.weight"]
    yield "output_norm", stored["model.norm.weight"]
    for layer in range(config["num_hidden_layers"]):
        for source, name in _LAYER_NAMES.items():
            array = stored[f"model.layers.{layer}.{source}.weight"]
            if name in ("attn_q", "attn_k"):
                # llama.cpp turns neighbouring channels together, and not those half a head apart.
                halves = array.reshape(-1, 2, head_size // 2, array.shape[1])
                array = halves.swapaxes(1, 2).reshape(array.shape)
            yield f"blk.{layer}.{name}", array
        gate, up = np.split(stored[f"model.layers.{layer}.shared_mlp.input_linear.weight"], 2)
        yield f"blk.{layer}.ffn_gate", gate
        yield f"blk.{layer}.ffn_up", up
