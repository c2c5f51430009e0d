import json
import os
from datetime import UTC, datetime
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.tools.builtin.calculator import calculate
from engine.errors import DunnockError
from engine.stopping import StopFlag


@pytest.fixture
def run(toolbox):
    return lambda name, **arguments: toolbox.offered()[name].run(arguments, StopFlag())


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 + 0.2", "0.3"),
        (" 2^10 − 4 × 3 ÷ 2\n", "1018"),
        ("-2^2", "-4"),
        ("2^-1", "0.5"),
        ("9007199254740993 + 2", "9007199254740995"),
        ("round(sqrt(2), 3) + factorial(4)", "25.414"),
        ("cos(π)", "-1"),
        ("round(2.5) + round(-0.5)", "2"),
        ("round(2.675, 2)", "2.68"),
        ("round(1.15 * 1.1, 2)", "1.27"),
        ("round(10^20 + 25, -1)", "100000000000000000030"),
    ],
)
def test_the_calculator_reads_what_people_write(expression, value):
    assert calculate(expression) == value


@given(st.integers(-(10**6), 10**6), st.integers(1, 999), st.integers(0, 9), st.integers(1, 999))
def test_the_calculator_agrees_with_fractions(a, b, c, d):
    exact = Fraction(a * b**c - a % d, d)
    assert float(calculate(f"(({a}) * {b}^{c} - ({a}) % {d}) / {d}")) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        *((text, "too large") for text in ("9^9^9", "factorial(10^9)", "round(1, -10^9)", "1e999")),
        *((text, "cannot be read") for text in ("open('x')", "(1).real", "'a' * 9", "1,000", "")),
        ("(" * 240 + "1" + ")" * 240, "cannot be read"),
        ("1+" * 300 + "1", "longer than"),
        ("(-8)^0.5", "no real value"),
        ("1 % 0", "zero"),
    ],
)
def test_the_calculator_refuses_code_and_endless_work(expression, reason):
    with pytest.raises(DunnockError, match=reason):
        calculate(expression)


def test_the_clock_knows_time_zones(run):
    tokyo = json.loads(run("clock", timezone="Asia/Tokyo").text)
    told = datetime.fromisoformat(f"{tokyo['date']}T{tokyo['time']}+09:00")
    assert abs(told - datetime.now(UTC)).total_seconds() < 600
    with pytest.raises(DunnockError, match="not a time zone"):
        run("clock", timezone="../Atlantis")


def test_file_tools_are_offered_only_with_a_folder(toolbox):
    assert list(toolbox.offered()) == ["calculator", "clock", "fetch_page"]


def test_a_granted_folder_is_listed_searched_and_read(run, folder):
    (folder / "deep").mkdir()
    (folder / "deep" / "otter.bin").write_bytes(b"\xff\0")
    assert [entry["kind"] for entry in json.loads(run("list_folder").text)] == ["folder", "file"]
    assert json.loads(run("search_files", text="OTTER").text) == [
        {"path": str(folder / "notes.txt"), "line": 2, "text": "The Otter sleeps"},
        {"path": str(folder / "deep" / "otter.bin")},
    ]
    for path in ("notes.txt", f"{folder.name}/notes.txt", str(folder / "deep/../notes.txt")):
        assert run("read_file", path=path).text == "pears\nThe Otter sleeps\n"
    with pytest.raises(DunnockError, match="not UTF-8"):
        run("read_file", path="deep/otter.bin")


def test_a_granted_folder_that_is_gone_does_not_hide_the_others(run, folder, toolbox, tmp_path):
    (drive := tmp_path / "drive").mkdir()
    toolbox.grant(drive)
    drive.rmdir()
    assert len(json.loads(run("list_folder").text)) == 1
    folder.rename(tmp_path / "moved")
    with pytest.raises(DunnockError, match="any more"):
        run("search_files", text="otter")


def test_neither_paths_nor_links_lead_out(run, folder):
    beside = folder.with_name(f"{folder.name} private")
    beside.mkdir()
    (beside / "diary.txt").write_text("quince")
    (folder / "file link").symlink_to(beside / "diary.txt")
    (folder / "folder link").symlink_to(beside)
    (folder / "loop").symlink_to(folder / "loop")
    (folder / "inner link").symlink_to(folder / "notes.txt")
    os.mkfifo(folder / "pipe")
    outward = ["file link", "folder link/diary.txt", f"../{beside.name}/diary.txt", "loop", "a\0"]
    for path in [*outward, str(beside / "diary.txt"), f"{beside.name}/diary.txt", ".."]:
        for name in ("read_file", "list_folder", "search_files"):
            with pytest.raises(DunnockError, match="within the granted folders"):
                run(name, path=path, text="quince")
    assert run("search_files", text="quince").text == "[]"
    assert len(json.loads(run("list_folder").text)) == 3
    assert "pears" in run("read_file", path="inner link").text
    with pytest.raises(DunnockError, match="not a file"):
        run("read_file", path="pipe")
