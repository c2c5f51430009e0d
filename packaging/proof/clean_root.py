"""A minimal Debian in a folder, with one ordinary user. Its mounts need their own namespace."""

import os
import shutil
import subprocess
from pathlib import Path

SUITE = "bookworm"
USER = "wren"
_PATH = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"


def host_mirror() -> str:
    query = "apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Component: main"
    if mirrors := subprocess.check_output(query, text=True).split():
        return mirrors[0]
    raise SystemExit("apt knows no Debian mirror here. Run `apt-get update`, or give --mirror.")


class CleanRoot:
    def __init__(self, path: Path, mirror: str, log: Path) -> None:
        self.path, self._log = path, log
        self.home = path / "home" / USER
        self._logged("debootstrap", "--variant=minbase", SUITE, path, mirror)
        self._logged("mount", "--types=proc", "proc", path / "proc")
        self._logged("mount", "--types=sysfs", "--read-only", "sysfs", path / "sys")
        # Installing a package must start no service.
        (path / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (path / "usr/sbin/policy-rc.d").chmod(0o755)
        self.run("useradd", "--create-home", USER)
        self.run("apt-get", "update")

    def run(self, *command: str) -> None:
        proxies = [f"{n}={v}" for n, v in os.environ.items() if n.lower().endswith("_proxy")]
        variables = _PATH, "DEBIAN_FRONTEND=noninteractive", *proxies
        self._logged("chroot", self.path, "env", "-i", *variables, *command)

    def install(self, *packages: str) -> None:
        self.run("apt-get", "install", "--yes", "--no-install-recommends", *packages)

    def give(self, source: Path, place: str) -> None:
        """Copies a folder into the user's home, with files in place of its links."""
        shutil.copytree(source, self.home / place, dirs_exist_ok=True)
        self.run("chown", "--recursive", f"{USER}:", f"/home/{USER}")

    def as_user(self, *command: str) -> list[str | Path]:
        """`command` may begin with variables."""
        home = f"/home/{USER}"
        variables = _PATH, f"HOME={home}", "LANG=C.UTF-8", f"DISPLAY={os.environ['DISPLAY']}"
        enter = "chroot", f"--userspec={USER}:{USER}", self.path
        return [*enter, "env", "-i", f"--chdir={home}", *variables, "HF_HUB_OFFLINE=1", *command]

    def _logged(self, *command: str | Path) -> None:
        with self._log.open("a") as log:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if status:
            raise SystemExit(f"FAILED: {' '.join(map(str, command))}. See {self._log}.")
