"""The environment as the user's own terminal has it, which an app started from a menu lacks."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engine.errors import DunnockError

_SHELL_SECONDS = 10
# Beside the few that the SDK passes on. The rest may hold the keys of other services.
_PASSED_ON = (
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"),
)
_NODE, _UV = "Node.js from nodejs.org", "uv from docs.astral.sh/uv"
_COMES_WITH = {"npx": _NODE, "node": _NODE, "uvx": _UV, "uv": _UV, "docker": "Docker"}


def user_environment() -> dict[str, str]:
    own = dict(os.environ)
    shell = _shell_environment(own) if sys.platform != "win32" else {}
    folders = os.pathsep.join([shell.get("PATH", ""), own.get("PATH", "")]).split(os.pathsep)
    return own | shell | {"PATH": os.pathsep.join(dict.fromkeys(filter(None, folders)))}


def passed_on(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.upper() in _PASSED_ON}


def find_program(command: str, search_path: str, folder: Path) -> str:
    has_folder = Path(command).name != command
    wanted = str(folder / Path(command).expanduser()) if has_folder else command
    if found := shutil.which(wanted, path=search_path):
        return found
    if package := _COMES_WITH.get(Path(command).stem):
        raise DunnockError(f"{command} was not found. Install {package}, then restart the server.")
    raise DunnockError(f"{command} was not found. Install it, or give its full path.")


def _shell_environment(own: Mapping[str, str]) -> dict[str, str]:
    """Interactive as well as login, since version managers set PATH in either's start-up file."""
    # A file and not a pipe, which an agent started by those files would hold open.
    with tempfile.TemporaryFile() as output:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [own.get("SHELL") or "/bin/sh", "-i", "-l", "-c", r"printf '\000'; env -0"],
                env=own,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_SHELL_SECONDS,
            )
        output.seek(0)
        _greeting, *entries = os.fsdecode(output.read()).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries[:-1])
