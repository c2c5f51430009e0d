import shutil
import subprocess
import sys

import pytest

import app.cli
from app.cli import commands, qt_libraries
from engine.errors import DunnockError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere Qt brings all it needs")


def test_the_bare_command_opens_the_window(cli, monkeypatch):
    monkeypatch.setattr(commands, "open_window", {None: 3, "pear": 4}.get)
    assert (cli().exit_code, cli("--model", "pear").exit_code) == (3, 4)


def test_the_window_opens_without_click_and_is_refused_in_one_line(monkeypatch, request):
    def refuse(model):
        raise DunnockError("There is no\x1b display.")

    monkeypatch.setattr(sys, "argv", ["dunnock"])
    for opener, code in ((lambda model: 3, 3), (refuse, "Error: There is no␛ display.")):
        monkeypatch.setattr(app.cli, "open_window", opener)
        with pytest.raises(SystemExit) as ending:
            app.cli.main()
        assert ending.value.code == code
    code = "import sys, app.cli; sys.exit('click' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath, check=True)


def test_a_command_loads_neither_qt_nor_the_runtime_nor_the_network(hub, request):
    heavy = "{'PySide6', 'onnxruntime', 'httpx2'}"
    code = (
        "import atexit, sys; from app.cli import main; "
        f"atexit.register(lambda: print({heavy} & set(sys.modules))); main()"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code, "list", "--json"], cwd=request.config.rootpath, text=True
    )
    assert output == "[]\nset()\n"


@linux_only
@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("apt-get", "apt-get install -y libdbus-1-3 libegl1 libglib2.0-0 libxcb-cursor0\n"),
        ("dnf", "dnf install -y 'libEGL.so.1()(64bit)' 'libdbus-1.so.3()(64bit)'"),
    ],
)
def test_missing_libraries_give_the_install_command(monkeypatch, manager, command):
    missing = ["libxcb-cursor.so.0", "libEGL.so.1", "libdbus-1.so.3", "libglib-2.0.so.0"]
    listing = "\tlibc.so.6 => /lib/libc.so.6 (0x1)\n"
    listing += "".join(f"\t{library} => not found\n" for library in missing)
    ldd = subprocess.CompletedProcess([], 0, listing.encode())
    monkeypatch.setattr(qt_libraries, "_loads", lambda _: False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: ldd)
    monkeypatch.setattr(shutil, "which", lambda name: name == manager)
    with pytest.raises(DunnockError) as refusal:
        qt_libraries.check_window_can_open()
    assert command in str(refusal.value)


@linux_only
def test_no_display_points_to_the_terminal_chat(cli, monkeypatch):
    for variable in ("QT_QPA_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(qt_libraries, "missing_libraries", lambda _: [])
    result = cli()
    assert result.exit_code == 1
    assert "dunnock run MODEL" in result.stderr
