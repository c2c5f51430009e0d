"""The Hugging Face access token, for gated and private models."""

import os
import re

from app.secrets import forget_secret, read_secret, store_secret
from app.settings import load_settings, save_settings
from engine.errors import DunnockError

_SECRET = "huggingface"


def hub_token() -> str | None:
    """None leaves it to huggingface_hub, which knows HF_TOKEN and `hf auth login`."""
    if os.environ.get("HF_TOKEN") or not load_settings().has_hub_token:
        return None
    return read_secret(_SECRET)


def save_hub_token(token: str) -> bool:
    """An empty one forgets the token. Returns whether there is one now."""
    token = token.strip()
    if not re.fullmatch(r"[\w.~+/=-]{0,2000}", token, re.ASCII):
        raise DunnockError("That is not an access token. One looks like hf_ and 34 letters.")
    if token:
        store_secret(_SECRET, token)
    else:
        forget_secret(_SECRET)
    save_settings(has_hub_token=bool(token))
    return bool(token)
