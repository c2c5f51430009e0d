"""Packs a stand-in for the bundle. `make prove-installer` tries the real one."""

import shutil
import tarfile

import for_linux
import for_windows
import pytest
from icons import write_icons
from notices import NOTICES
from project import APP_ID, VERSION, output, run
from PySide6.QtGui import QColor, QImage


@pytest.fixture
def work(tmp_path, qapp):
    work = tmp_path / "Zoë 山田"
    (work / "dunnock/_internal").mkdir(parents=True)
    (work / "dunnock/_internal" / NOTICES).write_text("Notices")
    write_icons(work)
    return work


def pack(system, name, work, monkeypatch):
    if missing := [program for program in system.PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"Needs {', '.join(missing)}.")
    shutil.copy(shutil.which("true"), work / "dunnock/dunnock")
    monkeypatch.setattr(system, "DIST", work)
    return list(system.pack(name, work, work))


@pytest.mark.parametrize("suffix", ["svg", "png", "ico", "icns"])
def test_the_icon_is_a_white_bird_on_a_tile(work, suffix):
    image = QImage(str(work / f"dunnock.{suffix}")).scaled(72, 72)
    colours = {image.pixelColor(x, y).name() for x in range(12, 60) for y in range(12, 60)}
    assert QColor("white").name() in colours
    assert (image.pixelColor(0, 0).alpha(), image.pixelColor(36, 10).alpha()) == (0, 255)


@pytest.mark.parametrize(
    ("name", "other"), [("dunnock", "dunnock-cuda"), ("dunnock-cuda", "dunnock")]
)
def test_linux_packages(work, monkeypatch, name, other):
    package, archive = pack(for_linux, name, work, monkeypatch)
    fields = output("dpkg-deb", "--field", package).splitlines()
    assert {f"Package: {name}", f"Version: {VERSION}", f"Conflicts: {other}"} <= set(fields)
    assert any(field.startswith("Depends: libc6 (>= ") for field in fields)
    run("dpkg-deb", "--extract", package, root := work / "root")
    run(root / "usr/bin/dunnock")
    assert (root / "usr/share/doc" / name / NOTICES).read_text() == "Notices"
    assert VERSION in (root / f"usr/share/metainfo/{APP_ID}.metainfo.xml").read_text()
    with tarfile.open(archive) as portable:
        assert portable.getmember("dunnock/dunnock").mode == 0o755
        assert portable.extractfile(f"dunnock/{NOTICES}").read() == b"Notices"


def test_the_windows_installer_compiles_and_asks_for_no_administrator(work, monkeypatch):
    (installer,) = pack(for_windows, "dunnock", work, monkeypatch)
    assert b'level="asInvoker"' in installer.read_bytes()
