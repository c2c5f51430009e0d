"""`dunnock remote`: the servers whose models can be used."""

import sys

import click

from app.cli.streams import printable, read_stdin, write
from app.remote.servers import Server, remove_server, servers
from engine.stopping import StopFlag


@click.group()
def remote() -> None:
    """Use models on an OpenAI-compatible server, as remote:SERVER/MODEL."""


@remote.command()
@click.argument("name")
@click.argument("address")
@click.option("--key", "needs_key", is_flag=True, help="Ask for a key, or read it from a pipe.")
def add(name: str, address: str, needs_key: bool) -> None:
    """Add or update the server at ADDRESS, and print its models."""
    from app.remote.adding import add_server

    key = ""
    if needs_key:
        key = click.prompt("Key", hide_input=True, err=True) if sys.stdin.isatty() else read_stdin()
    server = add_server(name, address, key, StopFlag())
    if server.is_unencrypted:
        write(sys.stderr, f"Note: what goes to {server.host} is not encrypted.\n")
    _print_models(server)


@remote.command("list")
def list_servers() -> None:
    """Print the models that each server listed when it was last asked."""
    if not (added := servers()):
        write(sys.stderr, "There are no remote servers. Add one with `dunnock remote add`.\n")
    for server in added:
        _print_models(server)


@remote.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a server and its key."""
    remove_server(name)


def _print_models(server: Server) -> None:
    if not server.models:
        write(sys.stderr, f"{server.name} at {server.url} lists no models.\n")
    for name in server.model_names:
        write(sys.stdout, f"{printable(name)}\t{server.url}\n")
