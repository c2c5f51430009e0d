import pytest

from engine.architectures.registry import ARCHITECTURES, select_architecture
from engine.checkpoint.config import Config, read_config
from engine.errors import DunnockError
from tests.support.checkpoints import ABSENT, copy_of, family


def select(name="llama", **changes):
    values = {**read_config(family(name)).values, **changes}
    return select_architecture(Config({k: v for k, v in values.items() if v is not ABSENT}))


def test_architectures_wins_over_model_type():
    assert select(architectures=["Qwen2ForCausalLM"], model_type="llama").model_type == "qwen2"


@pytest.mark.parametrize("nothing", [ABSENT, None, []])
def test_model_type_is_used_without_architectures(nothing):
    assert select(architectures=nothing, model_type="mistral").model_type == "mistral"


def test_an_unknown_architecture_is_refused_with_the_supported_ones():
    with pytest.raises(DunnockError, match="LlamaForSequenceClassification") as refusal:
        select(architectures=["LlamaForSequenceClassification"])
    assert all(each.model_type in str(refusal.value) for each in ARCHITECTURES)


def test_a_config_with_neither_name_is_refused():
    with pytest.raises(DunnockError, match="neither architectures nor model_type"):
        select(architectures=ABSENT, model_type=ABSENT)


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("llama", {"rope_parameters": {"rope_type": "quince"}}, "rope_type 'quince'"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "no factor"),
        ("llama", {"rope_parameters": {"full_attention": {}}}, "differ by layer"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ("llama", {"hidden_size": ABSENT}, "no hidden_size"),
        ("llama", {"hidden_size": "64"}, "hidden_size .* whole number"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("llama", {"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ("llama", {"head_dim": 21}, "head_dim 21"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1}}, "rope_theta"),
        ("llama", {"rms_norm_eps": 10**400}, "rms_norm_eps"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ("llama", {"tie_word_embeddings": "no"}, "true or false"),
        ("qwen3", {"layer_types": ["full_attention"]}, "each of 2 layers"),
        ("granite_hybrid", {"layer_types": ["attention", "mamba"]}, "layer_types 'mamba'"),
        ("granite_hybrid", {"num_local_experts": 4}, "num_local_experts 4"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func 'softmax'"),
        ("deepseek_v3", {"topk_method": "greedy"}, "topk_method 'greedy'"),
        ("deepseek_v3", {"qk_rope_head_dim": 7}, "7 channels"),
        ("deepseek_v3", {"kv_lora_rank": None}, "no kv_lora_rank"),
        ("glm_moe_dsa", {"indexer_types": ["shared"] * 4}, "indexer_types .* nothing to share"),
        ("glm_moe_dsa", {"indexer_types": None, "index_topk_pattern": "FSXS"}, "pattern 'X'"),
        ("glm_moe_dsa", {"index_head_dim": 4}, "index_head_dim"),
        ("glm_moe_dsa", {"indexer_rope_interleave": False}, "indexer_rope_interleave"),
        ("minimax_m3_text", {"index_n_heads": 3}, "index_n_heads 3"),
        ("minimax_m3", {"sparse_attention_config": {"sparse_init_block": 1}}, "sparse_init_block"),
    ],
)
def test_a_value_that_is_wrong_or_not_implemented_is_refused_by_name(name, changes, named):
    with pytest.raises(DunnockError, match=named):
        select(name, **changes)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "AWQ"),
        ({"quantization_config": {"quant_method": "gptq"}}, "GPTQ"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"quantization_config": {"load_in_8bit": True}}, "bitsandbytes"),
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "MLX"),
    ],
)
def test_a_quantized_checkpoint_is_refused(changes, named, tmp_path):
    with pytest.raises(DunnockError, match=f"quantized with {named}"):
        read_config(copy_of("llama", tmp_path / "model", **changes))
