"""The line that says what has been loaded."""

from app.remote.names import is_remote
from engine.events import ModelInfo


def describe(info: ModelInfo) -> str:
    if is_remote(info.name):
        return f"{info.name}: remote, so messages go to {info.family}"
    facts = [
        info.family_details,
        f"{info.precision} on {info.provider.upper()}",
        f"{info.context_length:,}-token context",
        *(["experts read from disk"] if info.experts_on_disk else []),
    ]
    return f"{info.name}: {', '.join(facts)}"
