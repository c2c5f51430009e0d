"""Cuts text into the tokens that the search index holds.

Neither of FTS5's own tokenizers finds a two-character word inside Chinese text. Here a character
of a script without spaces is a token by itself, as is every symbol, and a query is a phrase.
Changing these rules needs a migration that fills the index again.
"""

import re
import unicodedata

# Thai and Lao, Myanmar, Khmer, kana to the unified ideographs, Hangul, the further ideographs.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
LETTER = f"[^\\W_{_UNSPACED}]"
_TOKEN = f"{LETTER}+|[^\\s\0]"
_ACCENT = "[\u0300-\u036f]"


def folded(text: str) -> str:
    """Without differences of case, accent and width."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", re.sub(_ACCENT, "", decomposed))


def tokens(text: str) -> str:
    return " ".join(re.findall(_TOKEN, folded(text)))
