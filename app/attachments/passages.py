"""Cuts a long file into passages, and ranks them for a question."""

import csv
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

from app.attachments.reading import PAGE_BREAK
from engine.chat.messages import AttachmentPart
from engine.events import Passage

# Scripts without spaces between words: Thai, kana, Han, and Hangul for its endings.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_SOURCE = re.compile(r"(?P<name>.*), (?P<unit>line|page)s? (?P<first>\d+)(–(?P<last>\d+))?")
_MAX_TERMS = 200
_OPENING_CHARACTERS = 20_000
# As a share of the best score. Weaker passages share only words such as "the".
_WEAKEST_MATCH = 0.05


def cut(file: AttachmentPart, length: int) -> Iterator[Passage]:
    """Pieces of at most `length` characters, which end at a line or a word where they can."""
    text, start, line, page = file.text, 0, 1, 1
    is_table = file.name.lower().endswith((".csv", ".tsv"))
    header = _header(text)[: length // 2] + "\n" if is_table else ""
    has_pages = file.name.lower().endswith(".pdf")
    while start < len(text):
        end = _end_of_piece(text, start, length - len(header))
        piece = text[start:end]
        if has_pages:
            first = page + piece.startswith(PAGE_BREAK)
            place = _span("page", first, page + piece.rstrip().count(PAGE_BREAK))
        else:
            place = _span("line", line, line + piece.rstrip().count("\n"))
        if piece.strip():
            yield Passage((header if start else "") + piece.rstrip(), f"{file.name}, {place}")
        start, line, page = end, line + piece.count("\n"), page + piece.count(PAGE_BREAK)


def joined_source(first: str, last: str) -> str:
    """Names the stretch from one passage to another."""
    start, end = _SOURCE.fullmatch(first), _SOURCE.fullmatch(last)
    if not (start and end and start["name"] == end["name"]):
        return "several files"
    place = _span(start["unit"], int(start["first"]), int(end["last"] or end["first"]))
    return f"{start['name']}, {place}"


def ranked(passages: Sequence[Passage], question: str) -> list[int]:
    """The indices of the passages that share a word with the question, best first."""
    terms = list(dict.fromkeys(re.findall(r"[^\W_]+", _spaced(question))))[:_MAX_TERMS]
    if not terms:
        return []
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("PRAGMA temp_store = MEMORY")
        index.execute(
            """CREATE VIRTUAL TABLE passages
            USING fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2')"""
        )
        rows = ((number, _spaced(passage.text)) for number, passage in enumerate(passages))
        index.executemany("INSERT INTO passages (rowid, text) VALUES (?, ?)", rows)
        query = " OR ".join(f'"{term}"' for term in terms)
        found = index.execute("SELECT rowid, -rank FROM passages(?) ORDER BY rank", (query,))
        scores = dict(found)
    enough = max(scores.values(), default=0) * _WEAKEST_MATCH
    return [number for number, score in scores.items() if score >= enough]


def _header(table: str) -> str:
    """The first of the fullest opening lines, since a title may stand above the column names."""
    opening = table[:_OPENING_CHARACTERS].splitlines()[:10]
    delimiter = max(",;\t", key="".join(opening).count)
    cells = (next(csv.reader([line], delimiter=delimiter), []) for line in opening)
    filled = [sum(map(bool, row)) for row in cells]
    return opening[filled.index(max(filled))]


def _end_of_piece(text: str, start: int, length: int) -> int:
    if start + length >= len(text):
        return len(text)
    for boundary in ("\n\n", "\n", ". ", "。", " "):
        if (found := text.rfind(boundary, start + length // 2, start + length)) > start:
            return found + len(boundary)
    return start + length


def _span(unit: str, first: int, last: int) -> str:
    return f"{unit} {first}" if first >= last else f"{unit}s {first}–{last}"


def _spaced(text: str) -> str:
    """Spells unspaced text as overlapping pairs of characters, which the index takes as words."""

    def pairs(run: re.Match[str]) -> str:
        letters = run[0]
        return f" {' '.join(letters[i : i + 2] for i in range(max(1, len(letters) - 1)))} "

    return _UNSPACED.sub(pairs, text)
