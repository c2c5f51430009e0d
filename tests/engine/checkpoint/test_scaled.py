import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from engine.checkpoint.opening import open_checkpoint
from engine.checkpoint.tensors import Tensor
from engine.errors import DunnockError

RANDOM = np.random.default_rng(0)
CODES = RANDOM.normal(0, 30, (10, 64)).astype(ml_dtypes.float8_e4m3fn)


def weights_of(folder, tensors, **quantization):
    settings = {"quant_method": "fp8", "weight_block_size": [4, 24], **quantization}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    save_file(tensors, folder / "model.safetensors")
    return open_checkpoint(folder).weights


@pytest.mark.parametrize(
    ("suffix", "grid", "block"),
    [("_scale_inv", (3, 3), (4, 24)), ("_scale", (), (10, 64)), ("_scale", (10, 1), (1, 64))],
)
def test_fp8_is_multiplied_by_the_scale_of_its_block(suffix, grid, block, tmp_path):
    scales = np.asarray(RANDOM.random(grid), np.float32)
    weights = weights_of(tmp_path, {"a.weight": CODES, f"a.weight{suffix}": scales})
    expected = CODES.astype(np.float32) * np.kron(scales, np.ones(block, np.float32))[:10, :64]
    assert np.array_equal(weights.find(Tensor("a.weight", (10, 64))).read(3, 99), expected[3:])


def test_mxfp8_has_a_power_of_two_for_32_values(tmp_path):
    exponents = RANDOM.integers(120, 130, (10, 2), np.uint8)
    weights = weights_of(tmp_path, {"a.weight": CODES, "a.weight_scale_inv": exponents})
    scales = exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float32).repeat(32, axis=1)
    assert np.array_equal(weights.stored["a.weight"].read(), CODES.astype(np.float32) * scales)


@pytest.mark.parametrize(
    ("names", "shape"),
    [(("a_blocks", "a_scales"), (3, 5, 2, 16)), (("a_packed", "a_scale"), (3, 5, 32))],
)
def test_mxfp4_in_both_spellings(names, shape, tmp_path):
    nibbles = RANDOM.integers(16, size=(3, 5, 64), dtype=np.uint8)
    exponents = RANDOM.integers(120, 130, (3, 5, 2), np.uint8)
    packed = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).reshape(shape)
    weights = weights_of(tmp_path, dict(zip(names, (packed, exponents), strict=True)))
    values = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    expected = values * 2.0 ** (exponents.repeat(32, axis=-1) - 127.0)
    assert weights.encoding("a") == "MXFP4"
    assert np.array_equal(weights.find(Tensor("a", (3, 5, 64))).read(1, 1), expected[1:2])


def test_fp8_without_fitting_scales_is_refused(tmp_path):
    with pytest.raises(DunnockError, match="stored as F8_E4M3"):
        weights_of(tmp_path, {"a.weight": CODES}).find(Tensor("a.weight", (10, 64)))
    with pytest.raises(DunnockError, match=r"\[7, 3\] do not fit"):
        weights_of(tmp_path, {"a.weight": CODES, "a.weight_scale": np.ones((7, 3), np.float32)})
