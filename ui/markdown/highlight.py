"""Colours code."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String
from pygments.util import ClassNotFound

from ui.markdown.lines import Span, Spans

# The first match wins, so a kind comes before the wider kind that contains it.
_COLOURS = (
    (Comment, "code_comment"),
    (Keyword, "code_keyword"),
    (Operator.Word, "code_keyword"),
    (String, "code_string"),
    (Literal, "code_number"),
    (Name.Function, "code_name"),
    (Name.Class, "code_name"),
    (Name.Builtin, "code_name"),
    (Name.Decorator, "code_name"),
    (Name.Tag, "code_name"),
    (Generic.Inserted, "code_string"),
    (Generic.Deleted, "danger"),
)
# Long code is coloured in sections, so that finishing it takes no longer than finishing short code.
SECTION_LINES = 120


def highlight(code: str, language: str) -> list[Spans]:
    """The spans of each line."""
    lines = code.removesuffix("\n").split("\n") if code else []
    sections = pairwise([*section_starts(lines), len(lines)])
    return [s for a, b in sections for s in _highlight("\n".join(lines[a:b]) + "\n", language)]


def section_starts(lines: Sequence[str]) -> Iterator[int]:
    """An unindented line after a blank one is seldom inside a string or a comment."""
    start = 0
    for index, line in enumerate(lines):
        is_top_level = bool(line[:1].strip()) and not lines[index - 1].strip()
        if index == 0 or index - start >= SECTION_LINES * (1 if is_top_level else 2):
            yield (start := index)


def _highlight(code: str, language: str) -> list[Spans]:
    lexer = _lexer(language)
    tokens = [token[1:] for token in lexer.get_tokens_unprocessed(code)] if lexer else []
    # Some lexers drop or add text, and the code must show exactly as it was written.
    if "".join(text for _, text in tokens) != code:
        return [(Span(line),) for line in code.split("\n")[:-1]]
    lines: list[list[Span]] = [[]]
    for kind, text in tokens:
        colour = _colour(kind)
        for index, piece in enumerate(text.split("\n")):
            if index:
                lines.append([])
            if piece and lines[-1] and lines[-1][-1].colour == colour:
                lines[-1][-1] = Span(lines[-1][-1].text + piece, colour=colour)
            elif piece:
                lines[-1].append(Span(piece, colour=colour))
    return [tuple(line) for line in lines[:-1]]


@cache
def _colour(kind: tuple[str, ...]) -> str:
    return next((name for wider, name in _COLOURS if kind[: len(wider)] == wider), "")


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None
