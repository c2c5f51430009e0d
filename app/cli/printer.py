"""Shows a job's events: the answer on stdout, and everything else on stderr."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO

import click

from app.cli.banner import describe
from app.cli.status import Status
from app.cli.streams import printable, write
from app.worker import Job
from engine.errors import DunnockError
from engine.events import (
    Event,
    Failed,
    Finished,
    FinishReason,
    Loaded,
    ModelInfo,
    Notice,
    Rate,
    Reasoning,
    Text,
)

_CUT_SHORT: dict[FinishReason, str] = {
    "length": "The reply reached --max-tokens.",
    "context": "The reply ended because the context is full.",
    "loop": "The reply was ended because it kept repeating itself.",
}
_SAVE_TITLE = "\x1b[22;2t"
_RESTORE_TITLE = "\x1b]2;\x07\x1b[23;2t"


@dataclass(frozen=True)
class Outcome:
    finished: Finished
    content: str
    info: ModelInfo | None


def show_job(job: Job, *, stream_answer: bool = True, banner: bool = False) -> Outcome:
    """Follows `job` to its end. Ctrl-C stops it, and a failure is raised."""
    printer = _Printer(stream_answer, banner)
    try:
        with _ctrl_c_stops(job):
            for event in job.follow():
                printer.show(event)
    finally:
        printer.close()
    if isinstance(event, Failed):
        raise DunnockError(event.message)
    assert isinstance(event, Finished)
    return Outcome(event, "".join(printer.answer), printer.info)


@contextmanager
def _ctrl_c_stops(job: Job) -> Iterator[None]:
    def stop(*_: object) -> None:
        # A second Ctrl-C then interrupts in the usual way.
        signal.signal(signal.SIGINT, previous)
        job.stop()

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class _Printer:
    def __init__(self, stream_answer: bool, banner: bool) -> None:
        self.answer: list[str] = []
        self.info: ModelInfo | None = None
        self._stream_answer = stream_answer
        self._banner = banner
        self._status = Status()
        self._mid_line: set[TextIO] = set()
        self._rate_in_title = False

    def show(self, event: Event) -> None:
        match event:
            case Loaded(info):
                self.info = info
                if self._banner:
                    self._write(sys.stderr, f"{printable(describe(info))}\n", dim=True)
            case Reasoning(text):
                self._end_line_on_screen()
                self._write(sys.stderr, text, dim=True)
            case Text(text):
                self.answer.append(text)
                self._end_line(sys.stderr)
                if self._stream_answer:
                    self._write(sys.stdout, text)
            case Rate(tokens_per_second):
                self._beat(f"{tokens_per_second:.1f} tokens/s")
            case Finished():
                self._finish(event)
            case _:
                self._end_line_on_screen()
                self._end_line(sys.stderr)
                self._status.report(event)

    def close(self) -> None:
        self._status.clear()
        if self._rate_in_title:
            sys.stderr.write(_RESTORE_TITLE)
            sys.stderr.flush()
        self._end_line(sys.stderr)
        self._end_line(sys.stdout)

    def _beat(self, rate: str) -> None:
        if not sys.stderr.isatty():
            self._end_line(sys.stderr)
            write(sys.stderr, f"[{rate}]\n")
            return
        # Anything drawn on the screen itself would land in the middle of the reply.
        sys.stderr.write(f"{'' if self._rate_in_title else _SAVE_TITLE}\x1b]2;{rate}\x07")
        sys.stderr.flush()
        self._rate_in_title = True

    def _finish(self, finished: Finished) -> None:
        self._end_line(sys.stderr)
        self._end_line(sys.stdout)
        if finished.reason in _CUT_SHORT:
            self._status.report(Notice(_CUT_SHORT[finished.reason]))
        usage = finished.usage
        if self._rate_in_title and usage.tokens_per_second:
            summary = f"[{usage.completion_tokens} tokens, {usage.tokens_per_second:.1f} tokens/s]"
            self._write(sys.stderr, summary, dim=True)

    def _write(self, stream: TextIO, text: str, *, dim: bool = False) -> None:
        if not text:
            return
        self._status.clear()
        if dim and stream.isatty():
            click.secho(printable(text), file=stream, nl=False, dim=True)
        else:
            write(stream, text)
        if text.endswith("\n"):
            self._mid_line.discard(stream)
        else:
            self._mid_line.add(stream)

    def _end_line(self, stream: TextIO) -> None:
        if stream in self._mid_line:
            self._write(stream, "\n")

    def _end_line_on_screen(self) -> None:
        """Makes room for stderr, without adding a line break to an answer that is being saved."""
        if sys.stdout.isatty():
            self._end_line(sys.stdout)
