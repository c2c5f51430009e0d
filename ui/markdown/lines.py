"""Markdown as a flat list of lines, so that two renderings can be compared."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

# The lists and quotes around a line, outermost first.
Nesting = tuple[Literal["list", "quote"], ...]

TASK_MARKERS = {False: "☐", True: "☑"}


@dataclass(frozen=True)
class Span:
    """`styles` holds Markdown's tags, such as "strong"; `colour` is a name in the theme."""

    text: str
    styles: frozenset[str] = frozenset()
    link: str = ""
    colour: str = ""
    is_formula: bool = False


Spans = tuple[Span, ...]


@dataclass(frozen=True)
class Prose:
    nesting: Nesting
    spans: Spans
    heading: int = 0
    marker: str = ""
    is_centred: bool = False


@dataclass(frozen=True)
class Rule:
    nesting: Nesting


@dataclass(frozen=True)
class CodeStart:
    nesting: Nesting
    language: str


@dataclass(frozen=True)
class CodeLine:
    nesting: Nesting
    spans: Spans


@dataclass(frozen=True)
class CodeEnd:
    nesting: Nesting


@dataclass(frozen=True)
class TableRow:
    nesting: Nesting
    cells: tuple[Spans, ...]
    alignments: tuple[str, ...]
    is_header: bool


Line = Prose | Rule | CodeStart | CodeLine | CodeEnd | TableRow


def is_right_to_left(line: Line) -> bool:
    """As in Qt, the first letter decides."""
    spans = line.spans if isinstance(line, Prose) else ()
    kinds = (unicodedata.bidirectional(c) for s in spans if not s.is_formula for c in s.text)
    return next((kind for kind in kinds if kind in ("L", "R", "AL")), "L") != "L"
