from types import SimpleNamespace

import psutil
import pytest

from app.library import suggested
from app.library.preview import preview_model
from app.library.search import SearchHit, search_hub
from app.library.suggested import best_model, catalogue
from app.settings import Settings
from engine.checkpoint.identity import Capability
from engine.errors import DunnockError
from engine.stopping import StopFlag
from tests.support.hub import gguf_file, model_files

GB = 10**9
WIDE = {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 32}
DENSE_7B = WIDE | {"intermediate_size": 11008}
EXPERTS_26B = WIDE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_key_value_heads": 4,
    "num_experts": 64,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1024,
}


@pytest.fixture
def computer(hub, monkeypatch):
    def have(memory, available=None, disk=500):
        state = SimpleNamespace(total=memory * GB, available=(available or memory * 0.75) * GB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: state)
        monkeypatch.setattr(suggested, "free_disk", lambda _: disk * GB)

    return have


def test_the_catalogue_is_consistent():
    models = catalogue()
    assert {model.draft for model in models} <= {None, *(model.name for model in models)}
    for model in models:
        assert set(model.capabilities) <= set(Capability.__members__)
        # Nobody downloads 16 GB to run 5.
        assert model.download_bytes < max(model.memory_bytes, 4 * GB)


def test_more_memory_gets_a_stronger_first_model(computer):
    chosen = []
    for memory in (1.5, 6, 8.6, 16, 32, 64):
        computer(memory)
        chosen.append(best_model(Settings()))
        assert chosen[-1].memory_bytes <= 0.7 * memory * GB
    assert len({model.name for model in chosen}) == 6


def test_the_first_model_respects_busy_memory_a_budget_and_a_full_disk(computer):
    computer(64, available=5)
    assert best_model(Settings()).memory_bytes <= 5 * GB
    computer(64, disk=4)
    assert best_model(Settings()).download_bytes < 2 * GB
    computer(64)
    assert best_model(Settings(memory_budget=3000)).memory_bytes <= 3 * GB


@pytest.mark.parametrize(
    ("config", "memory", "fit"),
    [(DENSE_7B, 16, "fits"), (DENSE_7B, 6, "tight"), (DENSE_7B, 3, None), (EXPERTS_26B, 8, "disk")],
)
def test_a_preview_judges_memory_without_any_weights(hub, computer, config, memory, fit):
    computer(memory)
    hub.publish("orchard/pear", model_files(**config), tags=["license:mit"])
    preview = preview_model("orchard/pear", Settings(), StopFlag())
    assert (preview.fit, preview.licence, "memory" in preview.problem) == (fit, "mit", not fit)
    assert ("from disk" in preview.summary) == (fit == "disk")
    assert hub.downloads == ["config.json"]


def test_search_lists_chat_models_by_downloads(hub):
    hub.publish("a/pear-GGUF", {"a.gguf": gguf_file()}, downloads=5, pipeline_tag=None)
    hub.publish("b/pear", model_files(), downloads=9, gated=True)
    hub.publish("c/pear-embed", model_files(), pipeline_tag="feature-extraction")
    hub.publish("d/pear-mlx", model_files(), tags=["mlx", "safetensors"])
    hub.publish("e/pear-old", {"pytorch_model.bin": b""})
    hub.publish("f/plum", model_files())
    assert search_hub(" Pear ", StopFlag()) == [
        SearchHit("b/pear", False, "apache-2.0", 9, True),
        SearchHit("a/pear-GGUF", True, "apache-2.0", 5, False),
    ]


def test_search_words_stay_words(hub):
    assert search_hub("a&author=b #山", StopFlag()) == []
    assert hub.searches[0]["search"] == ["a&author=b #山"]


def test_a_search_without_a_hub_says_so(hub):
    hub.error_status = 403
    with pytest.raises(DunnockError, match="HTTP 403"):
        search_hub("pear", StopFlag())
