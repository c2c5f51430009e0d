import zipfile

import docx
import pypdfium2
import pytest

from app.attachments import reading
from app.attachments.reading import read_attachment
from engine.errors import DunnockError
from engine.stopping import StopFlag

PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Contents 4 0 R
/Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 37>> stream
BT /F 12 Tf 20 100 Td (An otter) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
%%EOF"""


def text_of(path):
    return read_attachment(path, StopFlag()).text


def test_text_loses_only_its_byte_order_mark_and_carriage_returns(tmp_path):
    (path := tmp_path / "Zoë 山田.csv").write_bytes("\ufeffa;b\r\n 1,5;猫\r\n".encode())
    assert text_of(path) == "a;b\n 1,5;猫"


def test_a_pdf_gives_its_text(tmp_path):
    (path := tmp_path / "a.PDF").write_bytes(PDF)
    assert text_of(path) == "An otter"


def test_a_word_file_gives_paragraphs_tables_and_tracked_insertions_in_order(tmp_path):
    document = docx.Document()
    paragraph = document.add_paragraph("Before ")
    for change, words in (("ins", "added"), ("del", "removed")):
        wrapper = docx.oxml.OxmlElement(f"w:{change}")
        wrapper.append(paragraph.add_run(words).element)
        paragraph._p.append(wrapper)
    left, right = document.add_table(1, 2).rows[0].cells
    left.text, right.text = "plum", "3"
    document.add_paragraph("After")
    document.save(path := tmp_path / "a.docx")
    assert text_of(path) == "Before added\nplum | 3\nAfter"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", b"\x89PNG", "is an image"),
        ("a.txt", "größe".encode("cp1252"), "save it as UTF-8"),
        ("a.txt", "ab".encode("utf-16-le"), "save it as UTF-8"),
        ("a.txt", b" \n", "has no text"),
        ("a.xlsx", b"PK", "Save it as CSV"),
        ("a.pdf", b"%PDF-1.4 cut", "is damaged"),
        ("a.docx", b"not a zip", "is damaged"),
        pytest.param("a.txt", b"a" * 2_000_001, "more than 2,000,000 characters", id="long"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DunnockError, match=f"^{name} .*{reason}"):
        text_of(tmp_path / name)


def test_a_folder_and_a_missing_file_are_refused(tmp_path):
    with pytest.raises(DunnockError, match="is not a file"):
        text_of(tmp_path)
    with pytest.raises(DunnockError, match="cannot be read"):
        text_of(tmp_path / "gone.txt")


@pytest.mark.parametrize(("pages", "reason"), [(1, "probably a scan"), (2001, "2,000 pages")])
def test_a_scan_and_a_huge_pdf_are_refused(tmp_path, pages, reason):
    document = pypdfium2.PdfDocument.new()
    for _ in range(pages):
        document.new_page(100, 100)
    document.save(path := tmp_path / "a.pdf")
    with pytest.raises(DunnockError, match=reason):
        text_of(path)


@pytest.mark.parametrize("member", ["word/document.xml", "word/media/document.xml"])
def test_a_word_file_is_measured_before_it_is_unpacked(tmp_path, member):
    with zipfile.ZipFile(path := tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, b" " * (reading.MAX_WORD_XML_BYTES + 1))
    with pytest.raises(DunnockError, match="too large once unpacked"):
        text_of(path)
