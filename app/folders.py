"""Where the app keeps its files."""

import os
from pathlib import Path

import platformdirs

from engine.errors import DunnockError

_PLATFORM = platformdirs.PlatformDirs("dunnock", appauthor=False)


def _folder(name: str, platform_path: Path) -> Path:
    home = os.environ.get("DUNNOCK_HOME")
    return Path(home).expanduser() / name if home else platform_path


def config_folder() -> Path:
    return _folder("config", _PLATFORM.user_config_path)


def data_folder() -> Path:
    """Holds chats, so it must never lie where a cache cleaner looks."""
    return _folder("data", _PLATFORM.user_data_path)


def cache_folder() -> Path:
    return _folder("cache", _PLATFORM.user_cache_path)


def state_folder() -> Path:
    """Saved state gives away what a chat said, so `private_folder` is the way to create it."""
    return cache_folder() / "state"


def private_folder(folder: Path) -> Path:
    """Creates a folder that only this account can enter."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise DunnockError(f"Cannot create {folder}: {error.strerror}.") from error
    return folder
