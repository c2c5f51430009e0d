"""A chat in the terminal."""

import sys
from contextlib import suppress
from dataclasses import replace

from app.cli.printer import show_job
from app.cli.streams import write
from app.worker import Worker
from engine.errors import DunnockError
from engine.protocol import ChatRequest

_HELP = (
    'Ctrl-C stops a reply. /clear starts afresh, and /exit leaves. Put """ around several lines.\n'
)
_FENCE = '"""'


def converse(worker: Worker, model: str, opening: ChatRequest) -> None:
    # Importing it gives `input` line editing and history. Windows' console has its own.
    with suppress(ImportError):
        import readline  # noqa: F401

    write(sys.stderr, _HELP)
    history = list(opening.messages)
    while (question := _read_question()) is not None:
        if question == "/clear":
            history = list(opening.messages)
            continue
        asked = [*history, {"role": "user", "content": question}]
        try:
            answer = show_job(worker.reply(model, replace(opening, messages=asked))).content
        except DunnockError as error:
            write(sys.stderr, f"Error: {error}\n")
            continue
        # Many templates refuse two questions in a row, so one that got no answer is dropped.
        if answer:
            history = [*asked, {"role": "assistant", "content": answer}]
        write(sys.stderr, "\n")


def _read_question() -> str | None:
    while True:
        try:
            text = _read_line(">>> ").strip()
            if text.startswith(_FENCE):
                text = text.removeprefix(_FENCE)
                while not text.rstrip().endswith(_FENCE):
                    text += "\n" + _read_line("... ")
                text = text.rstrip().removesuffix(_FENCE).strip("\n")
        except KeyboardInterrupt:
            write(sys.stderr, "\nType /exit to leave.\n")
            continue
        except EOFError:
            write(sys.stderr, "\n")
            return None
        if text == "/exit":
            return None
        if text:
            return text


def _read_line(prompt: str) -> str:
    if sys.stdout.isatty():
        return input(prompt)
    # `input` would write its prompt among the answers that are being saved.
    write(sys.stderr, prompt)
    return input()
