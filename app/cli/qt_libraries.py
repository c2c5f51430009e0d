"""Says what Qt lacks on Linux, where it would otherwise abort with no useful word."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from engine.errors import DunnockError

_DEBIAN_ODD_NAMES = {
    "libglib-2.0.so.0": "libglib2.0-0",
    "libgthread-2.0.so.0": "libglib2.0-0",
    "libz.so.1": "zlib1g",
}


def check_window_can_open() -> None:
    if sys.platform != "linux":
        return
    platforms = _platforms()
    # Qt tries each in turn, so one that loads is enough.
    missing = min((missing_libraries(platform) for platform in platforms or ["xcb"]), key=len)
    if missing:
        raise DunnockError(
            f"The window needs system libraries that are not installed: {', '.join(missing)}.\n"
            + install_advice(missing)
        )
    if not platforms:
        raise DunnockError(
            "There is no display to open the window on: neither DISPLAY nor WAYLAND_DISPLAY is "
            "set. To chat in the terminal, use `dunnock run MODEL`."
        )


def exit_unless_ready() -> None:
    """For `make test`, whose tests would otherwise fail while importing Qt."""
    try:
        check_window_can_open()
    except DunnockError as error:
        sys.exit(str(error))


def missing_libraries(platform: str) -> list[str]:
    spec = find_spec("PySide6")
    if spec is None or spec.origin is None:
        raise DunnockError("PySide6 is not installed. Install Dunnock again.")
    qt = Path(spec.origin).parent / "Qt"
    files = [*qt.glob("lib/libQt6Gui.so*"), *qt.glob(f"plugins/platforms/libq{platform}*.so")]
    if all(map(_loads, files)):
        return []
    # Neither imported nor run unless something is wrong, since both would slow every start.
    import subprocess

    listing = subprocess.run(["ldd", *files], capture_output=True, check=False).stdout
    return sorted(set(re.findall(r"(\S+) => not found", os.fsdecode(listing))))


def install_advice(libraries: Sequence[str]) -> str:
    debian = " ".join(sorted({_debian_package(library) for library in libraries}))
    rpm = " ".join(f"'{library}()(64bit)'" for library in libraries)
    commands = {
        "apt-get": f"sudo apt-get update && sudo apt-get install -y {debian}",
        "dnf": f"sudo dnf install -y {rpm}",
        "zypper": f"sudo zypper install -y {rpm}",
        # pacman cannot install by library, but its own Qt depends on them all.
        "pacman": "sudo pacman -S --needed qt6-base xcb-util-cursor",
    }
    for manager, command in commands.items():
        if shutil.which(manager):
            return f"Install them with:\n\n    {command}\n"
    return "Install them with your system's package manager."


def _loads(library: Path) -> bool:
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def _platforms() -> list[str]:
    if chosen := os.environ.get("QT_QPA_PLATFORM"):
        return [re.split("[:-]", platform)[0] for platform in chosen.split(";")]
    displays = {"xcb": "DISPLAY", "wayland": "WAYLAND_DISPLAY"}
    return [platform for platform, variable in displays.items() if os.environ.get(variable)]


def _debian_package(library: str) -> str:
    """Debian's policy names a package after its library: libEGL.so.1 is in libegl1."""
    stem, _, version = library.lower().partition(".so.")
    by_policy = f"{stem}-{version}" if stem[-1].isdigit() else f"{stem}{version}"
    return _DEBIAN_ODD_NAMES.get(library, by_policy)
