"""A short run of what `python -m benchmarks.fuzz` does at length."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.errors import DunnockError
from tests.support.fuzzing import TARGETS


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
@settings(max_examples=25)
@given(rng=st.randoms(use_true_random=True))
def test_damaged_input_is_read_or_refused(target, rng):
    with TemporaryDirectory() as folder, suppress(DunnockError):
        target(rng, Path(folder))
