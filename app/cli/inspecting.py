"""`dunnock inspect`."""

import json
import sys
from contextlib import suppress
from typing import Any

import click

from app.cli.streams import printable, write
from app.library.bases import BaseNeededError, find_base
from app.library.names import identify, library_name, path_at_hand
from app.settings import load_settings
from engine.checkpoint.identity import Identity
from engine.stopping import StopFlag


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(model: str, as_json: bool) -> None:
    """Say what a model is, from its headers, even if it cannot run here.

    No weights are read or downloaded.
    """
    identity = _identity(model)
    fields = identity_fields(identity)
    if as_json:
        write(sys.stdout, json.dumps(fields, ensure_ascii=False) + "\n")
        return
    names = ", ".join(str(capability.name) for capability in identity.capabilities) or "none"
    fields["capabilities"] = f"0x{fields['capabilities']:02x} ({names})"
    for name, value in fields.items():
        write(sys.stdout, f"{name:<13} {printable(' '.join(value.split())) or 'unknown'}\n")


def identity_fields(identity: Identity) -> dict[str, Any]:
    return {
        "architecture": identity.architecture,
        "tokenizer": identity.tokenizer,
        "name": identity.name,
        "quantization": identity.quantization,
        "capabilities": int(identity.capabilities),
    }


def _identity(text: str) -> Identity:
    model = identify(text)
    if path := path_at_hand(model):
        from app.library.listing import identity_of

        base = None
        with suppress(BaseNeededError):
            base = find_base(library_name(model, path), path, load_settings())
        return identity_of(str(model), path, base)
    from app.library.peeking import peek_identity

    return peek_identity(str(model), StopFlag())
