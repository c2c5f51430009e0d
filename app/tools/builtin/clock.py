"""The date and time."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

from app.chats.outputs import Output
from app.tools.tool import Arguments, Tool, text_parameters
from engine.errors import DunnockError
from engine.stopping import StopFlag


def _run(arguments: Arguments, stop: StopFlag) -> Output:
    name = arguments.get("timezone") or "local"
    try:
        now = datetime.now().astimezone(None if name.lower() == "local" else ZoneInfo(name))
    except (KeyError, ValueError, OSError) as error:
        raise DunnockError(f"{name} is not a time zone. Use a name such as Asia/Tokyo.") from error
    facts = {
        "date": f"{now:%Y-%m-%d}",
        "weekday": f"{now:%A}",
        "time": f"{now:%H:%M:%S}",
        "timezone": f"{now:%Z} (UTC{now:%z})",
    }
    return Output(json.dumps(facts, ensure_ascii=False))


CLOCK = Tool(
    "clock",
    "Get the current date and time.",
    text_parameters([], timezone="An IANA name such as Asia/Tokyo. Leave out for local time"),
    _run,
    needs_approval=False,
)
