"""What a reader would see of an HTML page, as Markdown-like text."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from lxml import etree

_UNSEEN = ("script", "style", "noscript", "template", "svg", "iframe", "nav", "select")
_BLOCKS = "title p div section article header footer table tr ul ol dt dd blockquote pre br hr"
_BEFORE = {
    **dict.fromkeys(_BLOCKS.split(), "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    "li": "\n- ",
}
_AFTER = dict.fromkeys(_BEFORE, "\n") | {"td": " | ", "th": " | ", "li": "", "br": "", "tr": ""}


def page_text(body: bytes, encoding: str | None, address: str) -> str:
    if encoding:
        body = body.decode(encoding, "replace").encode()
    # Without a name from the server or the page, the parser would assume Latin-1.
    is_named_inside = not encoding and b"charset" in body[:1024].lower()
    parser = etree.HTMLParser(
        encoding=None if is_named_inside else "utf-8", remove_comments=True, huge_tree=True
    )
    root = etree.fromstring(body, parser) if body.strip() else None
    if root is None:
        return ""
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    pieces, open_pres = [], 0
    for event, element in etree.iterwalk(root, events=("start", "end")):
        if event == "start":
            open_pres += element.tag == "pre"
            mark, text = _BEFORE.get(element.tag, ""), element.text
        else:
            open_pres -= element.tag == "pre"
            mark, text = _AFTER.get(element.tag, ""), element.tail
            if element.tag == "a":
                mark = _link(element.get("href", ""), address)
        pieces += [mark, (text or "") if open_pres else re.sub(r"\s+", " ", text or "")]
    lines = (line.rstrip() for line in "".join(pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _link(target: str, address: str) -> str:
    with suppress(ValueError):
        if target[:1] not in "#" and (whole := urljoin(address, target)).startswith("http"):
            return f" ({whole})"
    return ""
