"""A chat as the sidebar lists it."""

from typing import NamedTuple

# Temporary chats and their messages are numbered from here, so an id says where it is kept.
# Ids pass through Qt's signals, which hold 32 bits.
FIRST_TEMPORARY_ID = 2**30


class Chat(NamedTuple):
    """A tuple, since every refresh of the sidebar makes one for each of thousands of chats."""

    id: int
    title: str
    updated_at: float
    is_pinned: bool = False
    folder: str = ""


def key_of(uid: str) -> str:
    """Names a chat's saved state. An imported uid can be any text, so it is no file name."""
    # Loading OpenSSL would delay the window, which lists chats before it needs a key.
    import hashlib

    return hashlib.sha256(uid.encode()).hexdigest()[:32]


def is_temporary(chat_or_message_id: int | None) -> bool:
    return chat_or_message_id is not None and chat_or_message_id >= FIRST_TEMPORARY_ID
