"""Builds the two usual kinds of tokenizer from a bare vocabulary."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

from engine.errors import DunnockError

Merges = Sequence[tuple[str, str]]

# Finding a token's merges takes time by the square of its length. The longest published have 256.
_LONGEST_MERGED_TOKEN = 512
_WORD_MARK = "▁"
_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}


@dataclass(frozen=True)
class Added:
    """A token that is found in the text before that is split into words."""

    id: int
    content: str
    special: bool
    rstrip: bool = False


@dataclass(frozen=True)
class WordSplit:
    # Applied in turn. Each match becomes a word, as does the text between two matches.
    patterns: tuple[str, ...]
    nfc: bool = False
    # Whether a word that is in the vocabulary is taken whole, whatever the merges would make of it.
    whole_words: bool = False


def ranked_merges(ranks: Mapping[str, float]) -> Merges:
    """For a vocabulary that joins whichever neighbours make the token of the lowest rank."""
    merges = [
        (rank, -cut, token[:cut], token[cut:])
        for token, rank in ranks.items()
        if len(token) <= _LONGEST_MERGED_TOKEN
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]
    return [(left, right) for _, _, left, right in sorted(merges)]


def byte_level_tokenizer(
    vocabulary: Mapping[str, int], merges: Merges, added: Iterable[Added], split: WordSplit
) -> Tokenizer:
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in split.patterns
    ]
    return _built(
        {"vocab": vocabulary, "merges": merges, "ignore_merges": split.whole_words},
        added,
        normalizer={"type": "NFC"} if split.nfc else None,
        pre_tokenizer={"type": "Sequence", "pretokenizers": [*splits, _BYTE_LEVEL]},
        decoder=_BYTE_LEVEL,
    )


def sentencepiece_tokenizer(
    vocabulary: Mapping[str, int],
    merges: Merges,
    added: Iterable[Added],
    prepend: str,
    unknown: str | None,
) -> Tokenizer:
    """`prepend` tells which stretches of text get a leading space: always, first or never."""
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _WORD_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if prepend != "never":
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    marks = {"replacement": _WORD_MARK, "prepend_scheme": prepend, "split": False}
    fallback = {"byte_fallback": "<0x00>" in vocabulary, "unk_token": unknown, "fuse_unk": True}
    return _built(
        {"vocab": vocabulary, "merges": merges, **fallback},
        added,
        normalizer=None,
        pre_tokenizer={"type": "Metaspace", **marks},
        decoder={"type": "Sequence", "decoders": decoders},
    )


def _built(model: dict[str, Any], added: Iterable[Added], **stages: Any) -> Tokenizer:
    plain = {"single_word": False, "lstrip": False, "normalized": False}
    definition = {
        "version": "1.0",
        "model": {"type": "BPE", **model},
        "added_tokens": [vars(token) | plain for token in added],
        **stages,
    }
    try:
        return Tokenizer.from_str(json.dumps(definition))
    except ValueError as error:
        raise DunnockError(f"The model's vocabulary is not valid: {error!s:.200}.") from error
