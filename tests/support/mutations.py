"""Damages JSON, text and bytes at random."""

import copy
import json

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 7, 0.5, 1e-320, 1e308, float("nan"), float("inf")),
    *(2**20, 2**26, 2**31, 2**63, 2**64 - 1, 10**400),
    *("", " ", "0", "a\0b", "\ud83d", "../x", "(", "{{", "é" * 300, "٣", "²"),
    *([], [[]], [None], [0], [-1, 2**40], ["x"], [{}], {}, {"": None}, {"a": {"b": []}}),
]


def mutated(rng, document):
    """With one or two values replaced, removed or taken from elsewhere in the document."""
    root = [copy.deepcopy(document)]
    for _ in range(rng.choice((1, 1, 2))):
        places = list(_places(root))
        box, key = rng.choice(places)
        action = rng.randrange(8)
        if action == 0 and box is not root:
            del box[key]
        elif action == 1:
            other, other_key = rng.choice(places)
            box[key] = copy.deepcopy(other[other_key])
        else:
            box[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return root[0]


def mutate_file(rng, path):
    path.write_text(json.dumps(mutated(rng, json.loads(path.read_bytes()))))


def mutate_safetensors(rng, path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(mutated(rng, json.loads(data[8:end]))).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


def spliced(rng, text, pieces):
    """Text or bytes, with a few stretches replaced by some of `pieces`."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        piece = rng.choice(pieces)
        text = text[:start] + piece + text[start + rng.choice((0, 1, len(piece), 9)) :]
    return text


def _places(box):
    # The first few entries stand for a vocabulary or another long list.
    keys = list(box) if isinstance(box, dict) else range(len(box))
    for key in keys if len(keys) < 90 else keys[:5]:
        yield box, key
        if isinstance(box[key], dict | list):
            yield from _places(box[key])
