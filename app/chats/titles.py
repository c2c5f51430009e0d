"""Names a chat from its first message. Asking the model would evict the prompt it has cached."""

import re

from engine.chat.messages import Message

TITLE_LENGTH = 80
UNTITLED = "Untitled"
_AUTOMATIC_LENGTH = 56
_SHORTEST_SENTENCE = 12
_TEXT_CONSIDERED = 4000

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_CODE_BLOCK = re.compile(r"```.*?(```|\Z)", re.DOTALL)
_MARKUP = re.compile(r"^ *(#+|>|[-*]) +|`", re.MULTILINE)
# Only in pairs around words, since `2**8` and `**kwargs` are not emphasis.
_BOLD = re.compile(r"(?<![\w*])\*\*(?=\S)([^*]+)(?<=\S)\*\*(?![A-Za-z0-9*])")
_PLEASANTRIES = re.compile(
    r"((hi|hello|hey|good (morning|afternoon|evening))( there)?[,.!]+ "
    r"|please,? |(can|could|would) you (please )?(?=(help|tell|write|explain|give|show|make) ))+",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=\w{3})[.:!](?= |$)|(?<=\?) |[。！]|(?<=？)")


def tidy(title: str, length: int = TITLE_LENGTH) -> str:
    """One line, cut between words where there are any."""
    line = " ".join(_CONTROL.sub(" ", title).split())
    if len(line) <= length:
        return line
    space = line.rfind(" ", length // 2, length)
    return line[: space if space > 0 else length - 1].rstrip(",;") + "…"


def automatic_title(message: Message) -> str:
    text = message.text.strip() or ", ".join(file.name for file in message.attachments)
    text = text[:_TEXT_CONSIDERED]
    prose = _CODE_BLOCK.sub(" ", text).strip() or text
    line = " ".join(_BOLD.sub(r"\1", _MARKUP.sub("", prose)).split())
    if opening := _PLEASANTRIES.match(line):
        rest = line[opening.end() :]
        line = rest[:1].upper() + rest[1:]
    if end := _SENTENCE_END.search(line, _SHORTEST_SENTENCE):
        line = line[: end.start()]
    return tidy(line, _AUTOMATIC_LENGTH) or UNTITLED
