"""The bare command, and the table of the others."""

import errno
from typing import Any

import click

from app.cli.bench import bench
from app.cli.debug import debug
from app.cli.inspecting import inspect
from app.cli.library import list_models, pull, remove
from app.cli.remote import remote
from app.cli.run import run
from app.cli.serve import serve
from app.cli.streams import INTERRUPTED, printable
from app.cli.window import open_window
from engine.errors import DunnockError


class _RefusingGroup(click.Group):
    """Ends a failed command with one message instead of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (DunnockError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise  # click ends quietly when the reader has gone.
            raise click.ClickException(printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("The computer ran out of memory.") from error
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_RefusingGroup,
    commands=[run, serve, remote, pull, list_models, remove, inspect, bench, debug],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option("--model", metavar="MODEL", help="The model to open in the window.")
@click.version_option(package_name="dunnock", message="dunnock %(version)s")
@click.pass_context
def dunnock(context: click.Context, model: str | None) -> None:
    """Chat with open models on your own computer. Without a command, opens the window.

    MODEL is a Hugging Face name, such as HuggingFaceTB/SmolLM2-1.7B-Instruct, a folder, a .gguf
    file, or remote:SERVER/MODEL.
    """
    if context.invoked_subcommand is None:
        context.exit(open_window(model))
    if model is not None:
        raise click.UsageError("--model is for the window. A command takes MODEL after its name.")
