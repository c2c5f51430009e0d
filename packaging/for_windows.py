"""Packs the bundle as a per-user installer."""

import platform
from collections.abc import Iterator
from pathlib import Path

from project import DIST, PACKAGING, VERSION, run

PROGRAMS = ["makensis"]
ADVICE = "Install NSIS, and put its folder on PATH."


def pack(name: str, work: Path, icons: Path) -> Iterator[Path]:
    installer = DIST / f"{name}-{VERSION}-windows-{platform.machine().lower()}-setup.exe"
    compile_installer(work / "dunnock", icons / "dunnock.ico", installer)
    yield installer


def compile_installer(bundle: Path, icon: Path, installer: Path) -> None:
    values = {"BUNDLE": bundle, "ICON": icon, "INSTALLER": installer, "VERSION": VERSION}
    defines = [f"-D{name}={value}" for name, value in values.items()]
    run("makensis", "-WX", "-V2", *defines, PACKAGING / "windows" / "installer.nsi")
