"""Sorts GGUF file names into models: one for each quantization, perhaps in several parts."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

_MODEL_FILE = re.compile(r"(?P<stem>.+?)(?:-\d{5}-of-(?P<count>\d{5}))?(?P<suffix>\.gguf)", re.I)
# Vision projectors, importance matrices and drafting heads are GGUF files, but no models.
_COMPANION = re.compile(r".*mmproj|(?:.*[._-])?imatrix\.gguf|(?:eagle\d?|mtp|dflash)-|\._", re.I)
_QUANTIZATION = re.compile(
    r"(?<![a-z\d])(?:UD-)?(?:[IT]?Q\d(?:_[a-z\d]{1,3})*|BF16|FP?16|FP?32|[MN][XV]FP4(?:_MOE)?)"
    r"(?![a-z\d])",
    re.I,
)
# Small, and made of types whose values are kept as they are.
_PREFERRED = ("Q4_K_M", "UD-Q4_K_M", "Q4_K_S", "UD-Q4_K_XL", "Q4_0", "MXFP4", "Q6_K", "Q8_0")


@dataclass(frozen=True)
class Variant:
    """`files` holds every part that the names imply, whether or not it is there."""

    label: str
    stem: str
    files: tuple[str, ...]


def find_variants(filenames: Iterable[str]) -> list[Variant]:
    """The best for a first try comes first. A label is a quantization, unless two share it."""
    parts = {}
    for filename in sorted(filenames):
        match = _MODEL_FILE.fullmatch(filename)
        if match and not _COMPANION.match(_last_part(filename)):
            stem, count, suffix = match.groups()
            numbers = range(1, int(count or 0) + 1)
            parts[stem] = tuple(f"{stem}-{n:05}-of-{count}{suffix}" for n in numbers) or (filename,)
    labels = {stem: _quantization(stem) or stem for stem in parts}
    uses = Counter(labels.values())
    order = {label: place for place, label in enumerate(_PREFERRED)}
    return [
        Variant(labels[stem] if uses[labels[stem]] == 1 else stem, stem, parts[stem])
        for stem in sorted(parts, key=lambda stem: order.get(labels[stem], len(order)))
    ]


def choose_variant(variants: Iterable[Variant], selector: str) -> Variant | None:
    """By label or by file name. An empty selector takes the first."""
    for variant in variants:
        names = [variant.stem, *variant.files]
        spellings = {"", variant.label, *names, *map(_last_part, names)}
        if selector.casefold() in map(str.casefold, spellings):
            return variant
    return None


def split_name(name: str) -> tuple[str, str]:
    """`owner/model:Q4_K_M` is a repository and a selector."""
    repository, _, selector = name.partition(":")
    return repository, selector


def _quantization(stem: str) -> str:
    found: list[str] = _QUANTIZATION.findall(stem)
    return found[-1].upper() if found else ""


def _last_part(filename: str) -> str:
    return filename.rpartition("/")[2]
