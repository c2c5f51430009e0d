"""Ends a server and all that it started when the app ends, even if the app is killed."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The server leads a process group, in which a watcher waits on a pipe that only the app writes
# to. A line means that the server has been shut down. The pipe's end means that the app died, so
# the server gets a second to notice. Opening it for writing first keeps the open from blocking.
_SCRIPT = """exec 3<>"$0" 4<"$0" 3>&-
(trap '' TERM; read -r line <&4 || sleep 1; kill -s KILL -- -$$) </dev/null >/dev/null 2>&1 &
exec "$@" 4<&-
"""


@contextmanager
def tied_to_app(command: list[str]) -> Iterator[list[str]]:
    if sys.platform == "win32":
        # The SDK puts the server in a job object, which ends with the app.
        yield command
        return
    with tempfile.TemporaryDirectory(prefix="dunnock-") as folder:
        pipe = Path(folder) / "lifeline"
        os.mkfifo(pipe, 0o600)
        with pipe.open("r+b", buffering=0) as lifeline:
            try:
                yield ["/bin/sh", "-c", _SCRIPT, str(pipe), *command]
            finally:
                lifeline.write(b"\n")
