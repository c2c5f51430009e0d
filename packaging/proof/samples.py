"""Files that make the window load the libraries and fonts which it needs only now and then."""

import json
from pathlib import Path
from zipfile import ZipFile

_PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 300 99] /Contents 4 0 R /Resources
<</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 46>> stream
BT /F 12 Tf 9 50 Td (The quince is ripe) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""
_FORMATS = "http://schemas.openxmlformats.org"
_WORD = {
    "[Content_Types].xml": f'<Types xmlns="{_FORMATS}/package/2006/content-types">'
    '<Default Extension="xml" ContentType="application/vnd.openxmlformats-officedocument'
    '.wordprocessingml.document.main+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_FORMATS}/package/2006/relationships">'
    f'<Relationship Id="a" Type="{_FORMATS}/officeDocument/2006/relationships/officeDocument" '
    'Target="word/document.xml"/></Relationships>',
    "word/document.xml": f'<document xmlns="{_FORMATS}/wordprocessingml/2006/main">'
    "<body><p><r><t>The walnut is dry</t></r></p></body></document>",
}
_REPLY = r"""A [formula](http://127.0.0.1/) and its code:

$$x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}$$

```python
def root(a, b, c):
    return (-b + (b**2 - 4 * a * c) ** 0.5) / (2 * a)
```
"""


def write_samples(folder: Path) -> None:
    (folder / "quince.pdf").write_bytes(_PDF)
    with ZipFile(folder / "walnut.docx", "w") as document:
        for name, text in _WORD.items():
            document.writestr(name, text)
    reply = {
        "author": {"role": "assistant"},
        "content": {"content_type": "text", "parts": [_REPLY]},
    }
    chat = {"id": "a", "title": "Roots", "mapping": {"a": {"message": reply}}}
    (folder / "conversations.json").write_text(json.dumps([chat]))
