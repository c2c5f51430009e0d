"""Reads a checkpoint's tokenizer and the names it gives to special tokens."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, piece_normalizers

from engine.checkpoint.files import read_object, read_text
from engine.checkpoint.tiktoken_file import load_tiktoken
from engine.errors import DunnockError

# The library makes tables as long as the largest id, and ends the process if memory runs out.
_ID_OF_EIGHT_DIGITS = re.compile(r'":(?<!max_length":)\s*\d{8}')


def load_tokenizer(folder: Path, model_type: str | None) -> Tokenizer:
    path = folder / "tokenizer.json"
    if not path.exists() and (folder / "tiktoken.model").exists():
        return load_tiktoken(folder / "tiktoken.model", read_tokenizer_config(folder))
    if not path.exists():
        raise DunnockError(
            f"{folder} has no tokenizer.json. Use a copy of the model that has one, or write it "
            "with transformers' AutoTokenizer.save_pretrained."
        )
    if _ID_OF_EIGHT_DIGITS.search(text := read_text(path)):
        raise DunnockError(f"{path} is not a valid tokenizer: it has an id above 9,999,999.")
    try:
        tokenizer = Tokenizer.from_str(text)
    except ValueError as error:
        raise DunnockError(f"{path} is not a valid tokenizer: {error}.") from error
    # Training scripts leave these behind, and they would cut or pad every prompt.
    tokenizer.truncation = None
    tokenizer.padding = None
    if model_type == "llama":
        _apply_llama_word_marks(tokenizer, folder)
    return tokenizer


def read_tokenizer_config(folder: Path) -> dict[str, Any]:
    config = read_object(folder / "tokenizer_config.json", optional=True)
    if "added_tokens_decoder" not in config:
        config |= read_object(folder / "special_tokens_map.json", optional=True)
    try:
        json.dumps(config, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise DunnockError(f"The tokenizer's config in {folder} holds half a character.") from error
    return config


def named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """`bos_token`, `eos_token` and their like, each saved as text or as an AddedToken."""
    saved = {name: token for name, token in config.items() if name.endswith("_token")}
    if isinstance(extra := config.get("extra_special_tokens"), dict):
        saved |= extra
    texts = {name: t.get("content") if isinstance(t, dict) else t for name, t in saved.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _apply_llama_word_marks(tokenizer: Tokenizer, folder: Path) -> None:
    """For SentencePiece Llamas, transformers takes the leading space from the config instead."""
    config = read_tokenizer_config(folder)
    if config.get("tokenizer_class") not in (
        "LlamaTokenizer",
        "LlamaTokenizerFast",
    ) or "ByteFallback" not in repr(tokenizer.decoder):
        return
    prepend = "always" if config.get("legacy") else "first"
    tokenizer.normalizer = None
    tokenizer.piece_normalizer = piece_normalizers.Metaspace(
        prepend="never" if config.get("add_prefix_space") is False else prepend
    )
