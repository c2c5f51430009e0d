"""Decides which files the model reads whole, and which passages it gets from the others."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from app.attachments.passages import cut, ranked
from app.attachments.summary import summarise
from engine.chat.messages import AttachmentPart, Message, quoted
from engine.events import Event, Passage
from engine.protocol import ChatModel
from engine.stopping import StopFlag

# More would keep a processor reading for minutes, and seldom adds the answer.
MAX_PASSAGE_TOKENS = 2_500
PASSAGE_CHARACTERS = 900
_COUNTED_AT_ONCE = 20_000
_ASKS_FOR_SUMMARY = re.compile(
    r"^\W*$|\b(summar|sum (it |this )?up|tl;?dr|overview|gist\b|(key|main) (points|ideas)"
    r"|zusammen(fass|\W*$)|résume[rz]?\b|resum(en|ir|o)\b|riassu|кратк)|总结|總結|摘要|概括|要約|요약",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fitted:
    """`messages` keep the files that fit. Passages of the others may take `room` tokens."""

    messages: list[Message]
    long_files: list[AttachmentPart]
    room: int


def count_tokens(model: ChatModel, text: str, stop: StopFlag, enough: int | None = None) -> int:
    total = 0
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        stop.check()
        total += model.count_tokens(text[start : start + _COUNTED_AT_ONCE])
        if enough is not None and total > enough:
            break
    return total


def fit(messages: Sequence[Message], model: ChatModel, stop: StopFlag) -> Fitted:
    """Each message is judged alone, so that later turns never change how it was read."""
    kept: list[Message] = []
    long_files: list[AttachmentPart] = []
    context = model.info.context_length
    room = 0
    for message in messages:
        room, too_long = context * 6 // 10, []
        for file in sorted(message.attachments, key=lambda file: len(file.text)):
            if (tokens := count_tokens(model, file.text, stop, room)) <= room:
                room -= tokens
            else:
                too_long.append(file)
        kept.append(replace(message, parts=tuple(p for p in message.parts if p not in too_long)))
        long_files += [file for file in too_long if file not in long_files]
    return Fitted(kept, long_files, min(max(room * 2 // 3, context // 8), MAX_PASSAGE_TOKENS))


def choose_passages(
    fitted: Fitted, model: ChatModel, stop: StopFlag
) -> Generator[Event, None, list[Passage]]:
    question, files = fitted.messages[-1].text, fitted.long_files
    if _ASKS_FOR_SUMMARY.search(question):
        named = [file for file in files if file.name.casefold() in question.casefold()]
        return (yield from summarise(named or files, fitted.room, model, stop))
    length = min(PASSAGE_CHARACTERS, fitted.room)
    passages = [passage for file in files for passage in cut(file, length)]
    chosen: list[int] = []
    room = fitted.room
    # With no word in common, the beginning says best what a file is about.
    for index in ranked(passages, question) or range(len(passages)):
        passage = passages[index]
        room -= model.count_tokens(quoted(passage.source, passage.text))
        if room < 0 and chosen:
            break
        chosen.append(index)
    return [passages[index] for index in sorted(chosen)]
