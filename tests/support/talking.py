"""Gives a tiny checkpoint a tokenizer, so that it can take a turn in a chat."""

import json

from tests.support.checkpoints import copy_of
from tests.support.scripted import byte_tokenizer

PLAIN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}assistant:"


def talking_copy(name, folder, template=PLAIN_TEMPLATE, **config_changes):
    """Its 96 tokens are the line feed and the printable ASCII characters."""
    copy_of(name, folder, **config_changes)
    tokenizer = byte_tokenizer() | {"added_tokens": [], "post_processor": None}
    letters = list(tokenizer["model"]["vocab"])
    tokenizer["model"]["vocab"] = {letters[byte]: n for n, byte in enumerate([10, *range(32, 127)])}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder
