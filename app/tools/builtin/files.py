"""Lists, searches and reads within the folders that the user has granted."""

import base64
import json
import mimetypes
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

from app.attachments.reading import read_attachment
from app.chats.outputs import Image, Output
from app.tools.tool import Arguments, Tool, text_parameters
from engine.errors import DunnockError
from engine.stopping import StopFlag

MAX_FILE_BYTES = 15_000_000
MAX_ENTRIES = 5_000
MAX_MATCHES = 200
_AROUND_A_MATCH = 100
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def file_tools(folders: Sequence[str]) -> list[Tool]:
    granted = _Granted([Path(folder) for folder in folders])
    where = f"A path within {' or '.join(folders)}"
    reading = text_parameters(["path"], path=where)
    reading["properties"]["first_line"] = {"type": "integer", "description": "Where to begin"}
    return [
        Tool(
            "list_folder",
            "List the files in one of the user's folders.",
            text_parameters([], path=where),
            granted.listing,
        ),
        Tool(
            "search_files",
            "Find text in the names and contents of the user's files.",
            text_parameters(["text"], text="The exact words to find", path=where),
            granted.search,
        ),
        Tool("read_file", "Read a text, PDF or Word file of the user's.", reading, granted.read),
    ]


class _Granted:
    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots

    def listing(self, arguments: Arguments, stop: StopFlag) -> Output:
        folders = self._places(arguments)
        paths = (path for folder in folders for path in sorted(folder.iterdir()))
        return _records((_entry(path) for path in paths if self._holds(path)), MAX_ENTRIES)

    def search(self, arguments: Arguments, stop: StopFlag) -> Output:
        if not (wanted := arguments["text"].strip().lower()):
            raise DunnockError("Give some text to search for.")
        files = (file for place in self._places(arguments) for file in _walk(place, stop))
        found = (match for file in files if self._holds(file) for match in _matches(file, wanted))
        return _records(found, MAX_MATCHES)

    def read(self, arguments: Arguments, stop: StopFlag) -> Output:
        path = self._find(arguments["path"])
        if (media_type := mimetypes.guess_type(path.name)[0]) in _IMAGES:
            return Output("", (Image(media_type, base64.b64encode(_bytes(path)).decode()),))
        is_document = path.suffix.lower() in (".pdf", ".docx")
        text = read_attachment(path, stop).text if is_document else _text(path)
        skipped = max(0, min(int(arguments.get("first_line") or 1) - 1, len(text)))
        rest = text.split("\n", skipped)
        if len(rest) <= skipped:
            raise DunnockError(f"{path.name} has only {len(rest):,} lines.")
        return Output(rest[-1])

    def _places(self, arguments: Arguments) -> Sequence[Path]:
        name = arguments.get("path") or "."
        if name != ".":
            return [self._find(name)]
        # One may have been deleted, or be on a drive that is not plugged in.
        if present := [root for root in self._roots if root.is_dir()]:
            return present
        raise DunnockError("None of the granted folders is there any more.")

    def _find(self, name: str) -> Path:
        path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        # A model may begin a path with the granted folder's own name.
        bases = [*self._roots, *(root.parent for root in self._roots)]
        # On Windows, even looking at a path on another computer logs in to it.
        drives = {root.drive.lower() for root in self._roots}
        for candidate in (base / path for base in bases):
            if candidate.drive.lower() in drives and self._holds(candidate):
                return candidate.resolve()
        # The same words either way, so that they say nothing of what is outside.
        granted = ", ".join(map(str, self._roots))
        raise DunnockError(f"There is no {name} within the granted folders: {granted}.")

    def _holds(self, path: Path) -> bool:
        try:
            real = path.resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            return False
        return any(real.is_relative_to(root) for root in self._roots)


def _records(records: Iterator[dict[str, object]], limit: int) -> Output:
    listed = list(islice(records, limit + 1))
    if len(listed) > limit:
        listed[-1] = {"path": f"There are more than these {limit:,}. Ask for less."}
    return Output(json.dumps(listed, ensure_ascii=False))


def _entry(path: Path) -> dict[str, object]:
    facts = path.stat()
    size = {"kind": "folder"} if path.is_dir() else {"kind": "file", "bytes": facts.st_size}
    changed = f"{datetime.fromtimestamp(facts.st_mtime):%Y-%m-%d %H:%M}"
    return {"path": str(path), **size, "changed": changed}


def _walk(place: Path, stop: StopFlag) -> Iterator[Path]:
    """Leaves out hidden files, and does not follow links to folders."""
    if place.is_file():
        yield place
    for folder, folders, files in os.walk(place):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            stop.check()
            if not name.startswith("."):
                yield Path(folder, name)


def _matches(file: Path, wanted: str) -> Iterator[dict[str, object]]:
    if wanted in file.name.lower():
        yield {"path": str(file)}
    with suppress(DunnockError, OSError):
        for number, line in enumerate(_text(file).split("\n"), 1):
            if (start := line.lower().find(wanted)) >= 0:
                near = line[max(0, start - _AROUND_A_MATCH) : start + 2 * _AROUND_A_MATCH]
                yield {"path": str(file), "line": number, "text": near.strip()}


def _bytes(path: Path) -> bytes:
    if not path.is_file():
        raise DunnockError(f"{path.name} is not a file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DunnockError(f"{path.name} is larger than {MAX_FILE_BYTES // 10**6} MB.")
    return path.read_bytes()


def _text(path: Path) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := _bytes(path).decode("utf-8-sig")):
            return text.replace("\r\n", "\n")
    raise DunnockError(f"{path.name} is not UTF-8 text.")
