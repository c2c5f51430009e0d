"""The key that clients must send."""

import os
from secrets import token_urlsafe

from app.secrets import read_secret, store_secret
from engine.errors import DunnockError

KEY_VARIABLE = "DUNNOCK_API_KEY"
_SECRET = "local API"


def new_key() -> str:
    return f"dunnock-{token_urlsafe(24)}"


def checked_key(key: str) -> str:
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise DunnockError("An API key is one or more ASCII characters, with no space at its ends.")
    return key


def window_key(*, renew: bool = False) -> tuple[str, str]:
    """The key, and a remark if it is not the keyring's."""
    if key := os.environ.get(KEY_VARIABLE):
        return checked_key(key), f"Set by {KEY_VARIABLE}."
    fresh = new_key()
    try:
        if not renew and (key := read_secret(_SECRET)):
            return key, ""
        store_secret(_SECRET, fresh)
    except DunnockError as error:
        return fresh, f"This key lasts until you quit; {KEY_VARIABLE} sets a lasting one. {error}"
    return fresh, ""
