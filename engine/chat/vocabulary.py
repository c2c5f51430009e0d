"""Describes a tokenizer to llguidance, which cannot read the files of this `tokenizers`."""

import json
import re
from collections.abc import Set
from typing import Any

from llguidance import LLTokenizer, TokenizerWrapper

from engine.chat.codec import TextCodec

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level vocabularies spell the other bytes with the characters from 256 on.
_BYTE_OF = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def grammar_tokenizer(codec: TextCodec, end_ids: Set[int]) -> LLTokenizer:
    """Markers count as their text, so a grammar need not know which of them are tokens."""
    vocabulary = _Vocabulary(codec, end_ids)
    return LLTokenizer(TokenizerWrapper(vocabulary), eos_token=vocabulary.special_token_ids)


class _Vocabulary:
    bos_token_id = None

    def __init__(self, codec: TextCodec, end_ids: Set[int]) -> None:
        self._codec = codec
        spelled = _token_bytes(json.loads(codec.definition()))
        # A model without an end token gets one beyond its logits.
        self.special_token_ids = sorted(end_ids) or [max(spelled) + 1]
        self.eos_token_id = self.special_token_ids[0]
        spelled |= dict.fromkeys(self.special_token_ids, b"\xff<end>")
        self.tokens = [spelled.get(token, b"") for token in range(max(spelled) + 1)]
        self._byte_tokens = {text[0]: token for token, text in spelled.items() if len(text) == 1}
        self._lead_tokens = len(codec.encode("\x02"))

    def __call__(self, text: str) -> list[int]:
        """The usual tokens for text in the middle of a reply, or else any that spell it."""
        # SentencePiece would put a space before the text.
        tokens = self._codec.encode("\x02" + text)[self._lead_tokens :]
        wanted = text.encode()
        if b"".join(self.tokens[token] for token in tokens) == wanted:
            return tokens
        return [self._byte_tokens[byte] for byte in wanted if byte in self._byte_tokens]


def _token_bytes(definition: dict[str, Any]) -> dict[int, bytes]:
    vocabulary = definition["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {piece: token for token, (piece, _) in enumerate(vocabulary)}
    spell = _byte_level if "ByteLevel" in str(definition["decoder"]) else _sentencepiece
    added = {token["id"]: token["content"].encode() for token in definition["added_tokens"]}
    return {token: spell(piece) for piece, token in vocabulary.items()} | added


def _byte_level(piece: str) -> bytes:
    return piece.translate(_BYTE_OF).encode("latin-1", "replace")


def _sentencepiece(piece: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
