"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from app.settings import MAX_COUNT, Settings, load_settings
from engine.options import PrecisionChoice, ProviderChoice

Command = TypeVar("Command", bound=Callable[..., Any])

_COUNT = click.IntRange(0, MAX_COUNT)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


precision_option = click.option(
    "--precision", type=click.Choice(get_args(PrecisionChoice)), help="How weights are stored."
)
base_option = click.option(
    "--base", metavar="MODEL", help="The model that an adapter or a checkpoint was made from."
)

# Each option of these two groups is named after the setting that it overrides.
runtime_options = _together(
    precision_option,
    click.option("--provider", type=click.Choice(get_args(ProviderChoice)), help="Where to run."),
    click.option("--threads", type=_COUNT, metavar="N", help="CPU threads; 0 suits the machine."),
    base_option,
)
generation_options = _together(
    click.option("--context-length", type=_COUNT, metavar="N", help="Tokens; 0 suits the machine."),
    click.option("--draft", metavar="MODEL", help="A small model that guesses tokens ahead."),
    click.option("--speculation/--no-speculation", default=None, help="Guess tokens ahead."),
)

# Each is named after a field of `Sampling`, which checks its range.
sampling_options = _together(
    click.option("--temperature", type=float, help="0 always takes the likeliest token."),
    click.option("--top-k", type=int, help="Keep this many tokens; 0 keeps all."),
    click.option("--top-p", type=float, help="Keep tokens up to this total probability."),
    click.option("--min-p", type=float, help="Drop tokens below this share of the likeliest."),
    click.option("--repetition-penalty", type=float, help="1 is none."),
    click.option("--presence-penalty", type=float, help="0 is none."),
    click.option("--frequency-penalty", type=float, help="0 is none."),
    click.option("--seed", type=int, help="Makes the reply repeatable."),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def settings_with(**options: Any) -> Settings:
    return load_settings().overriding(given(options))
