"""The rows of the chat list: temporary chats, pinned ones, folders, then the rest by day."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from app.chats.chat import Chat, is_temporary
from ui import wording


@dataclass(frozen=True)
class Heading:
    title: str


@dataclass(frozen=True)
class Folder:
    title: str
    count: int
    is_open: bool


Entry = Heading | Folder | Chat


def entries(chats: Sequence[Chat], open_folders: Container[str]) -> Iterator[Entry]:
    temporary, pinned, loose = [], [], []
    folders: defaultdict[str, list[Chat]] = defaultdict(list)
    for chat in chats:
        if is_temporary(chat.id):
            temporary.append(chat)
        elif chat.is_pinned:
            pinned.append(chat)
        elif chat.folder:
            folders[chat.folder].append(chat)
        else:
            loose.append(chat)
    for title, group in (("Temporary", temporary), ("Pinned", pinned)):
        if group:
            yield Heading(title)
            yield from group
    if folders:
        yield Heading("Folders")
    for name in sorted(folders, key=str.casefold):
        yield Folder(name, len(folders[name]), name in open_folders)
        yield from folders[name] if name in open_folders else ()
    today = date.today()
    for day, of_day in groupby(loose, lambda chat: min(today, date.fromtimestamp(chat.updated_at))):
        yield Heading(wording.day(day, today))
        yield from of_day
