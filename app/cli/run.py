"""`dunnock run`."""

import json
import sys
from contextlib import closing
from dataclasses import fields
from typing import Any

import click

from app.cli.conversation import converse
from app.cli.options import (
    generation_options,
    given,
    runtime_options,
    sampling_options,
    settings_with,
)
from app.cli.printer import Outcome, show_job
from app.cli.streams import INTERRUPTED, read_stdin, write
from app.opening import model_opener
from app.worker import Worker
from engine.errors import DunnockError
from engine.generation.sampling import Sampling
from engine.protocol import ChatRequest


@click.command()
@click.argument("model")
@click.argument("prompt", required=False)
@click.option("--system", "system_prompt", metavar="TEXT", help="The system prompt.")
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Limits the reply.")
@click.option("--stop", multiple=True, metavar="TEXT", help="Ends the reply. May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object at the end.")
@sampling_options
@runtime_options
@generation_options
def run(
    model: str,
    prompt: str | None,
    max_tokens: int | None,
    stop: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Stream a reply, or chat in the terminal.

    Piped input is read, and PROMPT follows it. With neither, a chat begins.
    """
    sampling = given({field.name: options.pop(field.name) for field in fields(Sampling)})
    # Checked now, rather than after a download.
    Sampling(**sampling)
    settings = settings_with(**options)
    chatting = prompt is None and sys.stdin.isatty()
    if chatting and as_json:
        raise click.UsageError("--json needs a PROMPT or piped input.")
    if "" in stop:
        raise click.UsageError("--stop cannot be empty.")

    messages = [_message("system", settings.system_prompt)] if settings.system_prompt else []
    if not chatting:
        messages.append(_message("user", _question(prompt)))
    request = ChatRequest(messages, sampling=sampling, max_tokens=max_tokens, stop_strings=stop)

    with closing(Worker(model_opener(lambda: settings))) as worker:
        job = worker.load(model) if chatting else worker.reply(model, request)
        outcome = show_job(job, stream_answer=not as_json, banner=True)
        if as_json and outcome.info:
            write(sys.stdout, json.dumps(_summary(outcome), ensure_ascii=False) + "\n")
        if outcome.finished.reason == "cancelled":
            sys.exit(INTERRUPTED)
        if chatting:
            converse(worker, model, request)


def _question(prompt: str | None) -> str:
    piped = "" if sys.stdin.isatty() else read_stdin().replace("\r\n", "\n").rstrip("\n")
    question = "\n\n".join(part for part in (piped, prompt) if part and part.strip())
    if not question:
        raise DunnockError("There is nothing to ask. Give a PROMPT, or pipe text in.")
    return question


def _message(role: str, content: str) -> dict[str, str]:
    try:
        content.encode()
    except UnicodeEncodeError as error:
        raise DunnockError(f"The {role} prompt is not UTF-8 text.") from error
    return {"role": role, "content": content}


def _summary(outcome: Outcome) -> dict[str, Any]:
    assert outcome.info
    usage = outcome.finished.usage
    return {
        "content": outcome.content,
        "finish_reason": outcome.finished.reason,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "prompt_seconds": usage.prompt_seconds,
        "completion_seconds": usage.completion_seconds,
        "precision": outcome.info.precision,
        "provider": outcome.info.provider,
    }
