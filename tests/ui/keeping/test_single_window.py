import subprocess
import sys
from contextlib import closing

import pytest

from app.folders import data_folder
from engine.errors import DunnockError
from ui import single_window
from ui.single_window import SingleWindow


def test_a_second_launch_summons_the_first_window_and_ends(launch, pytestconfig):
    user = launch()
    with closing(SingleWindow(data_folder())) as first:
        assert first.claim("")
        first.start_answering()
        first.summoned.connect(user.window.come_forward)
        user.window.showMinimized()
        command = [sys.executable, "-m", "app", "--model", "maker/größer"]
        with subprocess.Popen(command, cwd=pytestconfig.rootpath) as second:
            try:
                user.wait(lambda: second.poll() is not None)
            finally:
                second.kill()
    assert (second.returncode, user.services.model.name) == (0, "maker/größer")
    assert not user.window.isMinimized()


def test_each_home_has_its_own_window(qapp, tmp_path):
    with closing(SingleWindow(tmp_path / "a")) as a, closing(SingleWindow(tmp_path / "b")) as b:
        assert (a.claim(""), b.claim("")) == (True, True)


def test_a_window_that_does_not_answer_is_reported(qapp, tmp_path, monkeypatch):
    monkeypatch.setattr(single_window, "PATIENCE_SECONDS", 0)
    with closing(SingleWindow(tmp_path)) as first:
        first.claim("")
        first.start_answering()
        with pytest.raises(DunnockError, match="does not answer"):
            SingleWindow(tmp_path).claim("")
