"""Gets the text out of a file, or says why it cannot."""

import mimetypes
import threading
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from engine.chat.messages import AttachmentPart
from engine.errors import DunnockError
from engine.stopping import StopFlag

MAX_FILE_BYTES = 50_000_000
MAX_CHARACTERS = 2_000_000
MAX_PAGES = 2_000
# Parsed, XML takes many times its own size.
MAX_WORD_XML_BYTES = 30_000_000
PAGE_BREAK = "\f"

_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".pages", ".rtf"), ".docx or PDF"),
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "CSV UTF-8"),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".epub"), "PDF"),
}
# The library is not safe to use from two threads, and tools read files too.
_PDFIUM = threading.Lock()
_TOO_LONG = f"has more than {MAX_CHARACTERS:,} characters. Attach a part of it."
IMAGE_REFUSAL = "is an image, and Dunnock's models read only text. Paste its text instead."


class _UnreadableError(Exception):
    """Its message follows the file's name."""


def read_attachment(path: Path, stop: StopFlag) -> AttachmentPart:
    try:
        text = _text_of(path, stop)
    except _UnreadableError as error:
        raise DunnockError(f"{path.name} {error}") from error
    except OSError as error:
        raise DunnockError(f"{path.name} cannot be read: {error.strerror}.") from error
    return attachment_of(text, path.name)


def attachment_of(text: str, name: str) -> AttachmentPart:
    if not text.strip():
        raise DunnockError(f"{name} has no text in it.")
    if len(text) > MAX_CHARACTERS:
        raise DunnockError(f"{name} {_TOO_LONG}")
    return AttachmentPart(text.rstrip(), name)


def _text_of(path: Path, stop: StopFlag) -> str:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file():
        raise _UnreadableError("is not a file. To attach a folder, choose the files in it.")
    if size > MAX_FILE_BYTES:
        raise _UnreadableError(f"is larger than {MAX_FILE_BYTES // 10**6} MB. Attach a part of it.")
    if suffix in _SAVE_AS:
        raise _UnreadableError(
            f"is in a format that cannot be read. Save it as {_SAVE_AS[suffix]}."
        )
    if suffix != ".svg" and (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
        raise _UnreadableError(IMAGE_REFUSAL)
    if suffix == ".pdf":
        return _pdf_text(path, stop)
    return _word_text(path, stop) if suffix == ".docx" else _plain_text(path)


def _plain_text(path: Path) -> str:
    advice = "If it is text, save it as UTF-8."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise _UnreadableError(f"is not UTF-8 text, PDF or Word. {advice}") from error
    if "\0" in text:
        raise _UnreadableError(f"has NUL bytes, so it is binary or UTF-16. {advice}")
    return text


def _pdf_text(path: Path, stop: StopFlag) -> str:
    import pypdfium2

    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(path.read_bytes())) as document:
            if len(document) > MAX_PAGES:
                raise _UnreadableError(f"has more than {MAX_PAGES:,} pages. Attach a part of it.")
            pages = _until_too_long(map(_page_text, document), stop)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise _UnreadableError("needs a password. Save a copy without one.") from error
        raise _UnreadableError("is damaged, or is not a PDF.") from error
    if not any(page.strip() for page in pages):
        raise _UnreadableError(
            "has no text, so it is probably a scan. Run it through text recognition (OCR) first."
        )
    return f"\n{PAGE_BREAK}".join(page.strip() or "[This page has no text.]" for page in pages)


def _page_text(page: Any) -> str:
    with closing(page):
        return str(page.get_textpage().get_text_bounded()).replace("\r\n", "\n")


def _until_too_long(pieces: Iterator[str], stop: StopFlag) -> list[str]:
    taken, length = [], 0
    for piece in pieces:
        stop.check()
        taken.append(piece)
        if (length := length + len(piece)) > MAX_CHARACTERS:
            raise _UnreadableError(_TOO_LONG)
    return taken


def _word_text(path: Path, stop: StopFlag) -> str:
    import docx

    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        xml_bytes = sum(m.file_size for m in members if m.filename.endswith((".xml", ".rels")))
        if xml_bytes > MAX_WORD_XML_BYTES or sum(m.file_size for m in members) > 4 * MAX_FILE_BYTES:
            raise _UnreadableError("is too large once unpacked. Attach a part of it.")
        body = docx.Document(str(path)).element.body
    except (_UnreadableError, OSError, MemoryError):
        raise
    # The libraries for archives, XML and Word each meet damage with errors of many kinds.
    except Exception as error:
        raise _UnreadableError("is damaged, needs a password, or is not a Word file.") from error
    return "\n".join(_until_too_long(_word_lines(body), stop))


def _word_lines(parent: Any) -> Iterator[str]:
    """The library's own list of paragraphs leaves out tracked insertions and form fields."""
    for element in parent:
        match str(element.tag).rpartition("}")[2]:
            case "p":
                runs = element.xpath(".//w:r[not(ancestor::w:del or ancestor::w:moveFrom)]")
                bullet = "- " if element.xpath("w:pPr/w:numPr") else ""
                yield bullet + "".join(run.text for run in runs)
            case "tr":
                cells = element.xpath("w:tc | w:sdt/w:sdtContent/w:tc")
                yield " | ".join(" ".join(_word_lines(cell)) for cell in cells)
            case _:
                yield from _word_lines(element)
