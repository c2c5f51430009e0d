"""The `dunnock` command."""

import os
import sys

from app.cli.streams import INTERRUPTED, open_missing_streams, printable, use_utf8
from app.cli.window import open_window
from engine.errors import DunnockError


def main() -> None:
    open_missing_streams()
    use_utf8()
    # A shell asks for completions with that variable, and no arguments.
    if sys.argv[1:] or "_DUNNOCK_COMPLETE" in os.environ:
        from app.cli.commands import dunnock

        # On Windows click would expand `*` and `~` in a prompt as if it were a file name.
        dunnock(prog_name="dunnock", windows_expand_args=False)
    try:
        # Importing click and the commands would hold the window back.
        sys.exit(open_window(None))
    except (DunnockError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
