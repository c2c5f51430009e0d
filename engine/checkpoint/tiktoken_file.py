"""Kimi's tokenizer, which is published as a list of byte strings and their ranks."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from engine.checkpoint.bpe import Added, byte_level_tokenizer, ranked_merges
from engine.checkpoint.config import Config
from engine.checkpoint.files import read_text
from engine.checkpoint.word_splits import WORD_SPLITS
from engine.errors import DunnockError

# The ids after the vocabulary are special, whether or not the tokenizer's config names them.
_RESERVED_TOKENS = 256
# Byte-level tokenizers spell a byte that does not print as a letter from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_BYTE_LETTERS = {byte: 256 + index for index, byte in enumerate(_UNPRINTABLE)}


def load_tiktoken(path: Path, tokenizer_config: Mapping[str, Any]) -> Tokenizer:
    config = Config(tokenizer_config, "tokenizer_config.json")
    # The rule for splitting words is in the publisher's code, which is never run.
    config.choice("tokenizer_class", ["TikTokenTokenizer"], "TikTokenTokenizer")
    try:
        lines = (line.split() for line in read_text(path).splitlines() if line.strip())
        ranks = {_spelled(base64.b64decode(text, validate=True)): int(rank) for text, rank in lines}
    except ValueError as error:
        raise DunnockError(f"{path} is not a list of tokens and ranks: {error}.") from error
    if not all(0 <= rank < len(ranks) for rank in ranks.values()):
        raise DunnockError(f"{path} is damaged: its ranks do not count its tokens from 0.")
    named = config.section("added_tokens_decoder")
    added = [
        Added(id_, str(named.section(str(id_)).get("content", f"<|reserved_token_{id_}|>")), True)
        for id_ in range(len(ranks), len(ranks) + _RESERVED_TOKENS + 2)
        if id_ < len(ranks) + _RESERVED_TOKENS or named.get(str(id_))
    ]
    vocabulary = ranks | {token.content: token.id for token in added}
    return byte_level_tokenizer(vocabulary, ranked_merges(ranks), added, WORD_SPLITS["kimi-k2"])


def _spelled(token: bytes) -> str:
    return token.decode("latin-1").translate(_BYTE_LETTERS)
