"""Asks before a remote server is first sent a file, or messages that were not written to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from app.chats.records import StoredMessage
from app.chats.rows import read_value, write_value
from app.chats.store import ChatStore
from app.remote.names import is_remote, split_name
from app.remote.servers import Server, find_server
from engine.chat.messages import AttachmentPart, Message, NoticePart
from engine.errors import DunnockError


@dataclass(frozen=True)
class Disclosure:
    """What a turn would send that the server has not had from this chat."""

    server: Server
    messages: int
    file_names: Sequence[str]


Consent = Callable[[Disclosure], bool]


def never(disclosure: Disclosure) -> bool:
    return False


def require_consent(
    store: ChatStore,
    model_name: str,
    chat_id: int | None,
    history: Sequence[StoredMessage],
    question: Message | None,
    consent: Consent,
) -> None:
    """The words of a new question need none: they were written with that model in the picker."""
    if not is_remote(model_name):
        return
    server = _server(model_name)
    with store.holding(chat_id).reading() as connection:
        sent = set(read_value(connection, chat_id, "sent").get(server.url, ()))
    unsent = [s.message for s in history if s.id not in sent and _says_something(s.message)]
    attached = (file for m in (*unsent, question) if m for file in m.attachments)
    names = [file.name for file in attached if _fingerprint(file) not in sent]
    if (unsent or names) and not consent(Disclosure(server, len(unsent), names)):
        raise DunnockError(f"Nothing was sent to {server.name}.")


def remember_sending(store: ChatStore, model_name: str, reply: StoredMessage) -> None:
    """Notes that the server knows `reply` and all that leads to it."""
    if not is_remote(model_name):
        return
    url, branch = _server(model_name).url, store.history(reply.id)
    files = [_fingerprint(file) for stored in branch for file in stored.message.attachments]
    with store.holding(reply.chat_id).writing() as connection:
        sent = read_value(connection, reply.chat_id, "sent")
        sent[url] = list({*sent.get(url, ()), *(stored.id for stored in branch), *files})
        write_value(connection, reply.chat_id, "sent", sent)


def _server(model_name: str) -> Server:
    return find_server(split_name(model_name)[0])


def _says_something(message: Message) -> bool:
    return any(not isinstance(part, NoticePart) for part in message.parts)


def _fingerprint(file: AttachmentPart) -> str:
    return sha256(f"{file.name}\0{file.text}".encode(errors="replace")).hexdigest()
