import json
from pathlib import Path

import pytest

from app.library import listing
from app.library.downloaded import downloaded_path, repository_folder
from app.settings import Settings
from engine.checkpoint.identity import Capability
from tests.support.hub import SHARDS, gguf_file, model_files, split_gguf, write_files
from tests.support.library import adapter_files, install_in_ollama
from tests.support.library import cache_as_another_program as cache

pytestmark = pytest.mark.usefixtures("hub")

GGUF = gguf_file()


def entries(*folders, **settings):
    found = listing.local_models(Settings(model_folders=list(map(str, folders)), **settings))
    return {entry.name: entry for entry in found}


def test_no_cache_means_no_models():
    assert entries() == {}


def test_only_complete_supported_models_of_the_cache_are_listed():
    files = model_files()
    folder = cache("orchard/pear", files)
    cache("orchard/bert", model_files(architectures=["BertModel"], model_type="bert"))
    cache("orchard/awq", model_files(quantization_config={"quant_method": "awq"}))
    cache("orchard/damaged", files | {"config.json": b"\0"})
    cache("orchard/half", dict([min(split_gguf("half").items())]))
    (cache("orchard/partial", model_files(sharded=True)) / SHARDS[1]).unlink()
    repository_folder("orchard/empty").mkdir()
    [entry] = entries().values()
    assert (entry.name, entry.path, entry.family) == ("orchard/pear", folder, "Llama")
    assert entry.size_bytes == sum(map(len, files.values()))


def test_a_model_survives_another_program_moving_main():
    complete = cache("orchard/pear", model_files())
    cache("orchard/pear", {"config.json": b"{}"}, commit="b" * 40)
    assert downloaded_path("orchard/pear") == complete


def test_another_branch_is_not_taken_for_main():
    cache("orchard/pear", model_files(), branch="step-1000")
    assert downloaded_path("orchard/pear") is None


def test_files_that_share_a_quantization_go_by_their_names():
    cache(
        "orchard/pear", {"small-Q4_0.gguf": GGUF, "large-Q4_0.gguf": GGUF, "x.IQ2_XXS.gguf": GGUF}
    )
    labels = {name.partition(":")[2] for name in entries()}
    assert labels == {"small-Q4_0", "large-Q4_0", "IQ2_XXS"}


def test_ollamas_models_are_used_where_they_lie():
    blob = install_in_ollama("library/pear/7b", model=GGUF, projector=b"eyes", template=b"{{ . }}")
    install_in_ollama("zoë/pear/latest", model=GGUF)
    install_in_ollama("library/cloud/latest", params=b"{}")
    write_files(blob.parent.parent, {"manifests/a/b/c/.DS_Store": b"\0\xff"})
    found = entries()
    assert list(found) == ["ollama:pear:7b", "ollama:zoë/pear:latest"]
    entry = found["ollama:pear:7b"]
    assert (entry.path, entry.identity.name, entry.problem) == (blob, "pear:7b", "")
    assert entry.identity.capabilities == Capability.VISION


def test_lm_studios_models_are_found_also_where_it_was_told_to_keep_them(tmp_path):
    moved = write_files(tmp_path / "elsewhere", {"a/b/moved.gguf": GGUF})
    settings = json.dumps({"downloadsFolder": str(moved)}).encode()
    files = {
        "settings.json": settings,
        "models/a/c/usual.gguf": GGUF,
        "models/a/c/d.gguf.part": b"",
    }
    write_files(Path.home() / ".lmstudio", files)
    found = entries().values()
    assert {(e.path.name, e.source) for e in found} == {
        ("moved.gguf", "LM Studio"),
        ("usual.gguf", "LM Studio"),
    }


def test_an_added_folder_is_searched_once_and_says_what_cannot_run(own_folder):
    root = own_folder.parent
    parts = split_gguf("split")
    write_files(root, {"cut.gguf": GGUF[:-9], "odd.gguf": gguf_file("quince"), "mmproj.gguf": GGUF})
    write_files(root / "deep" / "er", parts)
    write_files(root / "graft", adapter_files("orchard/absent"))
    (root / "deep" / "circle").symlink_to(root)
    found = {
        Path(name).name: entry for name, entry in entries(root, own_folder, root / "gone").items()
    }
    assert set(found) == {"pear", "cut.gguf", "odd.gguf", min(parts), "graft"}
    assert found[min(parts)].size_bytes == sum(map(len, parts.values()))
    assert {name for name, entry in found.items() if not entry.problem} == {"pear", min(parts)}
    assert "quince" in found["odd.gguf"].problem
    assert found["graft"].base_to_download == "orchard/absent"


def test_a_removed_model_stays_hidden(own_folder):
    assert entries(own_folder, hidden_models=[str(own_folder)]) == {}


def test_only_what_changed_is_read_again(tmp_path, monkeypatch, dunnock_home):
    root = write_files(tmp_path / "models", {"a/a.gguf": GGUF, "b/b.gguf": GGUF})
    first, read = entries(root), []
    describe = listing.describe
    monkeypatch.setattr(
        listing, "describe", lambda f, s: read.append(f.path.name) or describe(f, s)
    )
    assert (entries(root), read) == (first, [])
    (root / "b" / "b.gguf").write_bytes(gguf_file(general__name="Bee"))
    assert ([e.identity.name for e in entries(root).values()], read) == (["a", "Bee"], ["b.gguf"])
    (dunnock_home / "cache" / "library.json").write_text("[")
    assert len(entries(root)) == 2
