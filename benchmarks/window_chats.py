"""The 100,000 messages that the window is measured with."""

import random
from contextlib import closing
from itertools import accumulate

from app.chats.records import Outcome
from app.chats.store import ChatStore
from app.chats.transfer.portable import PortableChat, PortableMessage, merge_chat
from engine.chat.messages import Message, TextPart

# A common word, letters that begin many words, a rare word, two words, Chinese, and no match.
QUERIES = ("the", "t", "ta", "tar", "otter", "the river", "北京", "quince")

_COMMON = ("the", "of", "and", "to", "in", "that", "river", "stone", "time", "then", "tar")
_SYLLABLES = [first + vowel for first in "bcdfghlmnprst" for vowel in ("a", "e", "ar", "in", "o")]
_CODE = "\n\n```python\nfor stone in river:\n    print(stone.weight * 2)\n```"
_LIST = "\n\n- one **stone**\n- the `river`"


def fill_store() -> tuple[int, int]:
    """Returns the ids of a 5,000-message chat and a 50-message one, which end alike."""
    chance = random.Random(0)
    invented = ("".join(chance.choices(_SYLLABLES, k=3)) for _ in range(20_000))
    words = [*_COMMON, *invented, "otter", "我住在北京市"]
    # Zipf's law, as in real text.
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def prose(count: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=count)) + "."

    def texts(count: int) -> list[str]:
        endings = ("", "", "", _CODE, "", _LIST)
        return [prose(60 if n % 2 else 15) + endings[n % 6] for n in range(count)]

    ending = texts(50)
    with closing(ChatStore()) as store:
        for number in range(1899):
            merge_chat(store.database, _chat(number, prose(4), texts(50)))
        merge_chat(store.database, _chat(1899, "Short", ending))
        merge_chat(store.database, _chat(1900, "Long", texts(4950) + ending))
        long_chat, short_chat, *_ = store.chats()
    return long_chat.id, short_chat.id


def _chat(number: int, title: str, texts: list[str]) -> PortableChat:
    when = 1_700_000_000 + 20_000 * number
    messages = [
        PortableMessage(
            index - 1 if index else None,
            when,
            Message("assistant" if index % 2 else "user", (TextPart(text),)),
            Outcome("stop") if index % 2 else None,
        )
        for index, text in enumerate(texts)
    ]
    return PortableChat(str(number), title, when, when, messages, len(messages) - 1)
