"""`dunnock serve`."""

import signal
import sys
import time
from contextlib import closing
from typing import Any

import click

from app.api.key import KEY_VARIABLE, new_key
from app.cli.options import generation_options, runtime_options, settings_with
from app.cli.printer import show_job
from app.cli.streams import INTERRUPTED, printable, write
from app.opening import model_opener
from app.settings import MAX_PORT
from app.worker import Worker


@click.command()
@click.argument("model")
@click.option(
    "--port",
    "api_port",
    type=click.IntRange(0, MAX_PORT),
    metavar="N",
    help="0 takes any free port.",
)
@click.option(
    "--api-key",
    envvar=KEY_VARIABLE,
    metavar="KEY",
    help=f"The key that clients must send. Without it or {KEY_VARIABLE}, one is made up.",
)
@runtime_options
@generation_options
def serve(model: str, api_key: str | None, **options: Any) -> None:
    """Serve MODEL to programs on this computer, through an OpenAI-compatible API.

    Prints the API's address once the model has loaded, and runs until Ctrl-C.
    """
    from app.api.server import ApiServer

    settings = settings_with(**options)
    key = new_key() if api_key is None else api_key
    with (
        closing(Worker(model_opener(lambda: settings))) as worker,
        closing(ApiServer(worker, settings.api_port, key, aliases=[model])) as server,
    ):
        loading = show_job(worker.load(model), banner=True)
        if not loading.info:
            sys.exit(INTERRUPTED)
        # A service manager's request to stop ends the replies under way as Ctrl-C does.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        server.start()
        if api_key is None:
            write(sys.stderr, f"API key: {key}\n")
        write(sys.stderr, f"Serving {printable(loading.info.name)}. Ctrl-C stops.\n")
        write(sys.stdout, f"{server.url}\n")
        while True:
            time.sleep(3600)
