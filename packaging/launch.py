"""The bundle's entry point. It gives the user's environment back before any child can start.

The loader has read the bundle's library path by now, so this process keeps it. A browser, a file
manager or a tool server that inherited it would load the bundle's libraries in place of its own.
"""

import os
import sys


def restore_environment() -> None:
    if sys.platform == "linux":
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
            os.environ["LD_LIBRARY_PATH"] = original
    if sys.platform == "win32":
        import ctypes

        # Children inherit the folder that the bootloader has set, but not one that is added.
        os.add_dll_directory(getattr(sys, "_MEIPASS"))  # noqa: B009
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    # With these, a Dunnock that a child starts would take its library path to be set already.
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]


if __name__ == "__main__":
    restore_environment()

    from app.cli import main

    main()
