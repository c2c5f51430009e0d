import json
import shutil

import numpy as np
import pytest

from app.folders import cache_folder
from engine.checkpoint.tensors import INDEX_FILE
from engine.errors import DunnockError
from tests.support.checkpoints import (
    copy_of,
    edit_tensors,
    family,
    logits_of,
    reference,
    relative_error,
)

DOWN = "model.layers.1.mlp.down_proj.weight"


def assert_refused(folder, message):
    with pytest.raises(DunnockError, match=message):
        logits_of(folder, [1])
    assert not (cache_folder() / "exports").exists()


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_shard(kept, tmp_path):
    folder = copy_of("qwen2", tmp_path / "model")
    shard = sorted(folder.glob("*.safetensors"))[1]
    shard.write_bytes(shard.read_bytes()[:kept])
    assert_refused(folder, f"{shard.name} is truncated or damaged")


def test_a_missing_shard(tmp_path):
    folder = copy_of("qwen2", tmp_path / "model")
    shard = sorted(folder.glob("*.safetensors"))[1]
    shard.unlink()
    assert_refused(folder, f"{shard.name} is missing")


@pytest.mark.parametrize("name", [DOWN, "lm_head.weight", "model.layers.0.self_attn.k_proj.bias"])
def test_a_missing_tensor(name, tmp_path):
    folder = copy_of("llama", tmp_path / "model")
    edit_tensors(folder, lambda tensors: tensors.pop(name))
    assert_refused(folder, f"{name} is missing")


def test_a_tensor_of_another_shape(tmp_path):
    assert_refused(copy_of("llama", tmp_path / "model", vocab_size=99), r"\[96, 64\].*\[99, 64\]")


def test_a_tensor_of_integers(tmp_path):
    folder = copy_of("llama", tmp_path / "model")
    edit_tensors(folder, lambda tensors: tensors.update({DOWN: tensors[DOWN].astype(np.int8)}))
    assert_refused(folder, f"{DOWN} is stored as I8")


def test_pickled_weights(tmp_path):
    folder = copy_of("llama", tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, "only as PyTorch pickle files")


def test_an_index_that_points_out_of_the_folder(tmp_path):
    folder = copy_of("qwen2", tmp_path / "model")
    (folder / INDEX_FILE).write_text(json.dumps({"weight_map": {DOWN: "../other.safetensors"}}))
    assert_refused(folder, "not a file name")


def test_files_as_people_save_them(tmp_path):
    folder = copy_of("llama", tmp_path / "Zoë 山田 #1")
    text = json.dumps(json.loads((folder / "config.json").read_text()), indent=2)
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    shutil.copy(family("qwen2") / INDEX_FILE, folder)  # left over from an earlier, sharded save
    ids, expected = reference("llama")
    assert relative_error(logits_of(folder, ids), expected) < 1e-3
