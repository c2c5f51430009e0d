"""Standard input and output: always UTF-8, and never a way to steer a terminal."""

import io
import os
import sys
from pathlib import Path
from typing import TextIO

from engine.errors import DunnockError

# What a shell reports for a command that Ctrl-C ended.
INTERRUPTED = 130

# C0 controls become their visible pictures, such as ␛; DEL and the C1 controls have none.
_CONTROLS: dict[int, int | None] = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n"},
    **dict.fromkeys(range(0x7F, 0xA0), 0xFFFD),
    ord("\r"): None,
}


def open_missing_streams() -> None:
    """Python leaves a stream None if it was closed, as a service or `<&-` may do."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115


def use_utf8() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    # A prompt must come out byte for byte, also on Windows.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(newline="\n")


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def write(stream: TextIO, text: str) -> None:
    """A file or a pipe gets the exact text."""
    stream.write(printable(text) if stream.isatty() else text)
    stream.flush()


def read_stdin() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DunnockError("Standard input is not UTF-8 text. Convert it to UTF-8.") from error
