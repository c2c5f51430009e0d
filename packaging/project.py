"""What pyproject.toml says of the project, and where builds go."""

import subprocess
import tomllib
from pathlib import Path

PACKAGING = Path(__file__).resolve().parent
ROOT = PACKAGING.parent
DIST = ROOT / "dist"

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
VERSION: str = PROJECT["version"]
# AppStream and macOS want a reversed domain name. The project has none, and claims nobody else's.
APP_ID = "local.dunnock.Dunnock"


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, check=True)


def output(*command: str | Path, cwd: Path | None = None) -> str:
    finished = subprocess.run(
        command, cwd=cwd, check=True, stdout=subprocess.PIPE, encoding="utf-8"
    )
    return finished.stdout.strip()
