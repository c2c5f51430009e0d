import base64
import json
from collections import Counter
from itertools import pairwise

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from engine.checkpoint.opening import open_checkpoint
from engine.errors import DunnockError
from tests.support.texts import TEXTS

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PUBLISHED_PATTERN = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def learned_ranks():
    """Merges cross the borders of words, so that a wrong split changes the ids."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    parts = [bytes([byte]) for byte in "".join(TEXTS).encode()]
    for _ in range(400):
        pairs = Counter(pairwise(parts))
        best = max(pairs, key=lambda pair: (pairs[pair], -len(b"".join(pair))))
        ranks.setdefault(b"".join(best), len(ranks))
        merged = []
        for part in parts:
            merged.append(merged.pop() + part if (*merged[-1:], part) == best else part)
        parts = merged
    return ranks


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("kimi"), learned_ranks()
    lines = [f"{base64.b64encode(token).decode()} {rank}\r\n" for token, rank in ranks.items()]
    (folder / "tiktoken.model").write_bytes("".join(lines).encode())
    special = {"<|end_of_msg|>": len(ranks) + 2, "[PAD]": len(ranks) + 257}
    named = {id_: {"content": token} for token, id_ in special.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": named}))
    (folder / "config.json").write_text("{}")
    theirs = tiktoken.Encoding(
        "kimi", pat_str=PUBLISHED_PATTERN, mergeable_ranks=ranks, special_tokens=special
    )
    return open_checkpoint(folder).tokenizer().compile(), theirs


PIECES = [*TEXTS, *" ".join(TEXTS).split(), "<|end_of_msg|>", "[PAD]", " ", "\n"]


@given(st.lists(st.sampled_from(PIECES) | st.text("".join(TEXTS))).map("".join))
def test_ids_equal_those_of_tiktoken(tokenizers, text):
    ours, theirs = tokenizers
    for each in (text, "".join(PIECES)):
        ids = ours.encode(each).ids
        assert ids == theirs.encode(each, allowed_special="all")
        assert ours.decode(ids, skip_special_tokens=False) == each


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "tiktoken.model").write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(DunnockError, match=r"tiktoken\.model is not a list of tokens"):
        open_checkpoint(tmp_path).tokenizer()
