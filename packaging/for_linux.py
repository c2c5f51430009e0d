"""Packs the bundle as a Debian package and as a portable archive."""

import gzip
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from datetime import datetime
from email.utils import format_datetime
from pathlib import Path
from string import Template

from notices import NOTICES
from project import APP_ID, DIST, PACKAGING, ROOT, VERSION, output, run

PROGRAMS = ["appstreamcli", "desktop-file-validate", "dpkg-shlibdeps", "patchelf", "strip", "xz"]
ADVICE = "On Debian or Ubuntu, packaging/linux/install-build-tools installs them."

_TEMPLATES = PACKAGING / "linux"
_MAINTAINER = "The Dunnock authors <dunnock@dunnock.invalid>"
# Small enough, and several times as quick to pack as the default.
_XZ_LEVEL = 1


def pack(name: str, work: Path, icons: Path) -> Iterator[Path]:
    bundle = work / "dunnock"
    _clean_python(bundle / "_internal")
    yield _debian_package(name, bundle, icons, work / "debian" / name)
    yield _archive(name, bundle, icons)


def _clean_python(libraries: Path) -> None:
    """A Python that was built from source has its symbols, and the folder that it was built for."""
    for library in [*libraries.glob("libpython*"), *libraries.glob("**/lib-dynload/*.so")]:
        run("strip", "--strip-unneeded", library)
        run("patchelf", "--remove-rpath", library)


def _archive(name: str, bundle: Path, icons: Path) -> Path:
    archive = DIST / f"{name}-{VERSION}-linux-{platform.machine()}.tar.xz"
    shutil.copy(icons / "dunnock.svg", bundle)
    (bundle / NOTICES).symlink_to(f"_internal/{NOTICES}")
    options = "--owner=0", "--group=0", "--mode=u+rw,go=rX", "--sort=name", f"-Ixz -{_XZ_LEVEL} -T0"
    run("tar", "--create", "--file", archive, *options, bundle.name, cwd=bundle.parent)
    return archive


def _debian_package(name: str, bundle: Path, icons: Path, root: Path) -> Path:
    program = shutil.copytree(bundle, root / "usr/lib/dunnock", symlinks=True)
    _made(root / "usr/bin/dunnock").symlink_to("../lib/dunnock/dunnock")
    released = datetime.now().astimezone()
    facts = {
        "name": name,
        "other": "dunnock" if name.endswith("cuda") else "dunnock-cuda",
        "id": APP_ID,
        "version": VERSION,
        "day": str(released.date()),
        "time": format_datetime(released),
        "maintainer": os.environ.get("DEB_MAINTAINER", _MAINTAINER),
        "architecture": output("dpkg", "--print-architecture"),
    }
    add_desktop_files(root / "usr/share", icons, facts)
    _add_documents(root / "usr/share", facts)
    facts["kilobytes"] = output("du", "--summarize", "--apparent-size", root).split()[0]
    facts["libraries"] = _library_packages(program, root)
    (root / "DEBIAN/control").write_bytes(_filled("control", facts))
    _set_modes(root)
    package = DIST / f"{name}_{VERSION}_{facts['architecture']}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zxz", f"-z{_XZ_LEVEL}", "--build", root, package)
    return package


def add_desktop_files(share: Path, icons: Path, facts: dict[str, str]) -> None:
    for size, suffix in (("scalable", "svg"), ("256x256", "png")):
        icon = f"dunnock.{suffix}"
        shutil.copy(icons / icon, _made(share / "icons/hicolor" / size / "apps" / icon))
    entry = shutil.copy(
        _TEMPLATES / "dunnock.desktop", _made(share / "applications/dunnock.desktop")
    )
    run("desktop-file-validate", entry)
    metainfo = _made(share / "metainfo" / f"{APP_ID}.metainfo.xml")
    metainfo.write_bytes(_filled("metainfo.xml", facts))
    command = "appstreamcli", "validate", "--no-net", "--no-color", metainfo
    report = subprocess.run(command, capture_output=True, encoding="utf-8")
    # Newer versions also want a home page, and the project has none to name.
    faults = re.findall(r"^[EW]: .*", report.stdout, re.MULTILINE)
    if report.returncode and not (faults and all("url-homepage-missing" in f for f in faults)):
        raise SystemExit(report.stdout + report.stderr)


def _add_documents(share: Path, facts: dict[str, str]) -> None:
    documents = share / "doc" / facts["name"]
    pointer = f"\nWhat is bundled has its own licences, which are in {NOTICES}.\n"
    _made(documents / "copyright").write_bytes((ROOT / "LICENSE").read_bytes() + pointer.encode())
    (documents / NOTICES).symlink_to(f"../../../lib/dunnock/_internal/{NOTICES}")
    for path in (documents / "changelog.gz", _made(share / "man/man1/dunnock.1.gz")):
        path.write_bytes(gzip.compress(_filled(path.stem, facts), mtime=0))
    overrides = _made(share / "lintian/overrides" / facts["name"])
    overrides.write_bytes(_filled("lintian-overrides", facts))


def _library_packages(program: Path, root: Path) -> str:
    """The packages, with their versions, of the libraries that the bundle links to and lacks."""
    # Qt does without a theme that cannot be loaded, and NVIDIA's driver has no one package.
    optional = re.compile(r"libqgtk3|providers_cuda|/_internal/nvidia/")
    files = program.rglob("*.so*")
    needed = [file for file in files if not (file.is_symlink() or optional.search(str(file)))]
    # It expects to run in a source package, beside the tree of the binary one.
    (root / "DEBIAN").mkdir()
    root.with_name("control").touch()
    folders = sorted({f"-l{file.parent}" for file in program.rglob("*.so*")})
    options = "-O", "--warnings=0", "--ignore-missing-info", *folders
    found = output("dpkg-shlibdeps", *options, program / "dunnock", *needed, cwd=root.parents[1])
    return found.removeprefix("shlibs:Depends=")


def _set_modes(root: Path) -> None:
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.match("lib/dunnock/dunnock") else 0o644)


def _filled(template: str, facts: dict[str, str]) -> bytes:
    return Template((_TEMPLATES / template).read_text(encoding="utf-8")).substitute(facts).encode()


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
