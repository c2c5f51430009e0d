"""The passages of a long file that a reply was given."""

from PySide6.QtGui import QFont, QTextCharFormat, QTextCursor

from engine.chat.messages import Message, PassagePart
from ui.markdown.formats import spaced_block
from ui.theme import colour
from ui.widgets.text_view import TextView


def passages_view(message: Message) -> TextView:
    view = TextView("Passages")
    heading, body = QTextCharFormat(), QTextCharFormat()
    heading.setFontWeight(QFont.Weight.DemiBold)
    body.setForeground(colour("muted"))
    cursor = QTextCursor(view.document())
    cursor.beginEditBlock()
    cursor.setBlockFormat(spaced_block())
    for part in message.parts:
        if isinstance(part, PassagePart):
            cursor.insertText(("" if cursor.atStart() else "\n\n") + part.source, heading)
            cursor.insertText(f"\n{part.text}", body)
    cursor.endEditBlock()
    return view
