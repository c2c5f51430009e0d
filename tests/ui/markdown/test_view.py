import socket

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QDesktopServices, QGuiApplication, QImage
from PySide6.QtWidgets import QPushButton

from ui.markdown.tables import SECTION_ROWS
from ui.markdown.view import MarkdownView


@pytest.fixture
def view(qtbot):
    view = MarkdownView()
    qtbot.addWidget(view)
    view.wrap_at(600)
    view.show()
    return view


def show(view, source, complete=True):
    view.extend_to(source, complete=complete)
    view.wrap_at(600)


@pytest.mark.parametrize("opening", ["🦔 Pick the walnut.\n\n", "🦔 Pick the walnut"])
def test_a_selection_survives_streaming(view, opening):
    show(view, opening, complete=False)
    view.setTextCursor(view.document().find("walnut"))
    for count in range(201):
        show(view, opening + " word" * count, complete=count == 200)
    view.copy()
    assert QGuiApplication.clipboard().text() == "walnut"
    assert QGuiApplication.clipboard().mimeData().formats() == ["text/plain"]


def test_a_finished_paragraph_is_not_rebuilt(view):
    show(view, "Pick the walnut.\n\n", complete=False)
    changes = []
    view.document().contentsChange.connect(lambda start, *_: changes.append(start))
    for count in range(1, 20):
        show(view, "Pick the walnut.\n\n" + "word " * count, complete=False)
    assert min(changes) >= len("Pick the walnut.")


def test_code_is_coloured_and_copied_exactly(view):
    code = '<pear id="1"/>\n\n\t<!-- 🦔  &amp; -->'
    show(view, f"```xml\n{code}\n```\n\n```nonsense\nother\n```")
    copied = []
    for button in view.findChildren(QPushButton):
        button.click()
        copied.append(QGuiApplication.clipboard().text())
    assert copied == [code, "other"]
    assert code in view.toPlainText()
    tag, value = (view.document().find(word).charFormat().foreground() for word in ("pear", "1"))
    assert tag != value


def test_tables_and_lists_keep_their_structure(view):
    show(view, "3. three\n   - inner\n\n| a | b |\n|---|---|\n| 1 | 2 |\n")
    assert view.toPlainText().startswith("3.\tthree\n◦\tinner")
    table = view.document().find("2").currentTable()
    assert (table.rows(), table.columns()) == (2, 2)


def test_a_long_table_grows_in_sections_that_line_up(view):
    show(view, "| a | b |\n|---|---|\n" + "".join(f"| {'x' * n} | r{n}. |\n" for n in range(40)))
    cursors = [view.document().find(f"r{n}.") for n in range(40)]
    assert max(cursor.currentTable().rows() for cursor in cursors) == SECTION_ROWS
    for cursor in cursors:
        cursor.setPosition(cursor.selectionStart())
    assert len({view.cursorRect(cursor).left() for cursor in cursors}) == 1


def test_images_are_named_and_never_loaded(view, tmp_path):
    picture = QImage(40, 40, QImage.Format.Format_RGB32)
    picture.fill(Qt.GlobalColor.red)
    picture.save(str(file := tmp_path / "red.png"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/p.png?q=plum"
        show(view, f'![cat]({address}) <img src="{address}"> ![dog]({file.as_uri()}) ![]({file})')
        view.grab()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    for words in (f"cat] {address}", f'<img src="{address}">', "dog", file.as_uri()):
        assert words in view.toPlainText()
    assert not any(style.isImageFormat() for style in view.document().allFormats())


@pytest.mark.parametrize(
    ("address", "opens"), [("https://example.org/a", True), ("steam://run", False), ("/bin", False)]
)
def test_only_a_click_on_a_web_link_opens_it(view, qtbot, monkeypatch, address, opens):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toString()))
    show(view, f"[a link to follow]({address})")
    assert opened == []
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 14))
    assert opened == [address] * opens


def test_formulas_and_tasks_are_drawn_and_copied_as_their_source(view):
    show(view, "🦔 $x^2$ and \\(y\\), not $\\frac{a}{$\n\n- [x] done")
    assert view.toPlainText() == "🦔 \ufffc and \ufffc, not $\\frac{a}{$\n\ufffc\tdone"
    view.selectAll()
    view.copy()
    assert QGuiApplication.clipboard().text() == "🦔 $x^2$ and \\(y\\), not $\\frac{a}{$\n☑\tdone"


def test_a_wide_formula_shrinks_to_the_column(view):
    show(view, "$$" + "+".join("x" * 80) + "$$")
    assert 500 < view.document().idealWidth() <= 600


def test_a_right_to_left_item_is_indented_from_the_right(view):
    show(view, "- שלום עולם")
    block = view.document().firstBlock()
    assert block.textDirection() == Qt.LayoutDirection.RightToLeft
    assert block.layout().lineAt(0).naturalTextRect().right() <= 600


def test_code_after_a_table_keeps_its_header(view):
    show(view, "|a|\n|-|\n|1|\n\n```\ncode\n```")
    top = view.cursorRect(view.document().find("code")).top()
    assert top >= view.findChild(QPushButton).geometry().bottom()


def test_a_long_reply_is_taken_in_over_several_frames(view, qtbot):
    words = [f"Paragraph {number} of many." for number in range(600)]
    show(view, "\n\n".join(words))
    assert 0 < view.document().blockCount() < 200
    qtbot.waitUntil(lambda: not view.is_filling)
    assert view.toPlainText() == "\n".join(words)


def test_growing_does_not_lay_out_finished_text_again(view):
    source = "Pick the walnut.\n\n" * 100
    show(view, source, complete=False)
    layout = view.document().firstBlock().layout()
    # A new layout would move the line back.
    layout.lineAt(0).setPosition(QPointF(5, 0))
    show(view, source + "More.\n\nAnd more.", complete=False)
    assert layout.lineAt(0).x() == 5
