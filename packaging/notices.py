"""Gathers the licence of everything in the bundle, from the files that went into it."""

import platform
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path

from contents import is_system_library, packages_of
from project import PACKAGING, ROOT, output

NOTICES = "THIRD-PARTY-NOTICES.txt"
_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_CODE = (".py", ".pyc", ".pyi", ".so", ".pyd", ".json")
# What some wheels leave out, in a folder named after each.
_SUPPLEMENTS = PACKAGING / "licences"


def write_notices(sources: Collection[str], folder: Path) -> Path:
    sections = [
        ("Dunnock", [ROOT / "LICENSE"]),
        (f"Python {platform.python_version()}", [_python_licence()]),
        *((f"{p.name} {p.version}", licence_files(p)) for p in packages_of(sources)),
        *_system_libraries(filter(is_system_library, sources)),
    ]
    lines = ["This program is made of the following, whose licences follow in this order.", ""]
    lines += [f"  {title}" for title, _ in sections]
    for title, files in sections:
        texts = (file.read_text(encoding="utf-8", errors="replace").strip() for file in files)
        lines += ["", "=" * 80, title, "=" * 80, "", f"\n\n{'-' * 80}\n".join(dict.fromkeys(texts))]
    (folder / NOTICES).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / NOTICES


def licence_files(package: Distribution) -> list[Path]:
    own = [
        Path(str(file.locate()))
        for file in package.files or ()
        if _LICENCE_FILE.search(str(file)) and file.suffix not in _CODE
    ]
    if files := [*sorted(_SUPPLEMENTS.glob(f"{package.name.lower()}/*")), *own]:
        return files
    raise SystemExit(
        f"{package.name} comes with no licence text. "
        f"Put it in {_SUPPLEMENTS / package.name.lower()}."
    )


def _system_libraries(libraries: Iterable[str]) -> Iterator[tuple[str, list[Path]]]:
    # By pattern, since dpkg may know a file of /usr/lib under /lib.
    owners = (output("dpkg-query", "--search", f"*lib/*/{Path(file).name}") for file in libraries)
    for package in sorted({owner.partition(":")[0] for owner in owners}):
        yield package, [Path("/usr/share/doc", package, "copyright")]


def _python_licence() -> Path:
    folder = sys.base_prefix if sys.platform == "win32" else sysconfig.get_path("stdlib")
    return Path(folder, "LICENSE.txt")
