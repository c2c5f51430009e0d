"""A remote model is named remote:SERVER/MODEL."""

# What stands in a remote model's details where a local one has its provider.
PROVIDER = "remote"
_PREFIX = "remote:"


def is_remote(name: str) -> bool:
    return name.startswith(_PREFIX)


def remote_name(server: str, model: str) -> str:
    return f"{_PREFIX}{server}/{model}"


def split_name(name: str) -> tuple[str, str]:
    """The server's name, and its name for the model, which is empty if there is none."""
    server, _, model = name.removeprefix(_PREFIX).partition("/")
    return server, model
