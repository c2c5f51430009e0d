"""Reads the typed values of a GGUF header, trusting none of the lengths in it."""

import struct
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any

from engine.errors import DunnockError

# The largest published headers have about 16 MB, and 800,000 strings.
MAX_HEADER_BYTES = 64 * 2**20
MAX_ARRAY_ITEMS = 2**22
_LONGEST_DECODED_ARRAY = 1024
_PIECE_BYTES = 2**18

_STRING, _ARRAY = 8, 9
_NUMBER_CODES = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class LongArray:
    """Where a vocabulary or its like lies. Decoding one is most of the work in a header."""

    kind: int
    count: int
    offset: int

    def __len__(self) -> int:
        return self.count


class FieldReader:
    def __init__(self, stream: IO[bytes], size: int, name: str) -> None:
        self._stream, self._size, self._name = stream, size, name
        self._data = bytearray()
        self._items_left = MAX_ARRAY_ITEMS
        self.position = 0

    def damaged(self, reason: str) -> DunnockError:
        return DunnockError(
            f"The GGUF file {self._name} is truncated or damaged: {reason}. "
            "Download or copy it again."
        )

    def numbers(self, codes: str) -> tuple[Any, ...]:
        start = self._advance(struct.calcsize(f"<{codes}"))
        return struct.unpack_from(f"<{codes}", self._data, start)

    def string(self) -> str:
        start = self._advance(self.numbers("Q")[0])
        return self._data[start : self.position].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.numbers("I")
        if kind != _ARRAY:
            return self.items(kind, 1)[0]
        kind, count = self.numbers("IQ")
        self._items_left -= count
        if self._items_left < 0:
            raise self.damaged(f"its lists have more than {MAX_ARRAY_ITEMS:,} items")
        if count <= _LONGEST_DECODED_ARRAY:
            return self.items(kind, count)
        array = LongArray(kind, count, self.position)
        if kind == _STRING:
            self._skip_strings(count)
        else:
            self._advance(count * struct.calcsize(self._code(kind)))
        return array

    def items(self, kind: int, count: int) -> list[Any]:
        if kind != _STRING:
            return list(self.numbers(f"{count}{self._code(kind)}"))
        data, ends = self._data, [self.position]
        self._skip_strings(count, ends)
        spans = pairwise(ends)
        return [data[start + _LENGTH.size : end].decode(errors="replace") for start, end in spans]

    def _code(self, kind: int) -> str:
        if kind not in _NUMBER_CODES:
            raise self.damaged(f"it has a value of the unknown type {kind}")
        return _NUMBER_CODES[kind]

    def _skip_strings(self, count: int, ends: list[int] | None = None) -> None:
        """Runs for each token of each listed model, so it calls as little as it can."""
        data, at, length_at = self._data, self.position, _LENGTH.unpack_from
        loaded = len(data) - 8
        for _ in range(count):
            if at > loaded:
                self._load(at + 8)
                loaded = len(data) - 8
            at += 8 + length_at(data, at)[0]
            if ends:
                ends.append(at)
        self._advance(at - self.position)

    def _advance(self, length: int) -> int:
        start, self.position = self.position, self.position + length
        self._load(self.position)
        return start

    def _load(self, end: int) -> None:
        if end > self._size:
            raise self.damaged("its header runs past its end")
        if end > MAX_HEADER_BYTES:
            raise self.damaged(f"its header is longer than {MAX_HEADER_BYTES >> 20} MB")
        while len(self._data) < end:
            if not (piece := self._stream.read(_PIECE_BYTES)):
                raise self.damaged("its header runs past its end")
            self._data += piece
