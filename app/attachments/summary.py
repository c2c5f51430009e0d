"""Has the model read long files in parts, until its notes on them fit the context."""

from collections.abc import Generator, Iterator, Sequence

from app.attachments.passages import cut, joined_source
from engine.chat.messages import AttachmentPart, quoted
from engine.errors import DunnockError
from engine.events import Event, Passage, Progress, Text
from engine.protocol import ChatModel, ChatRequest
from engine.stopping import StopFlag

MAX_PART_TOKENS = 3_000
MAX_NOTE_TOKENS = 200
_INSTRUCTION = "Summarise the text above in a few sentences. Keep names, numbers and conclusions."


def summarise(
    files: Sequence[AttachmentPart], room: int, model: ChatModel, stop: StopFlag
) -> Generator[Event, None, list[Passage]]:
    part_tokens = min(model.info.context_length // 2, MAX_PART_TOKENS)
    note_tokens = max(1, min(MAX_NOTE_TOKENS, part_tokens // 6, room // 2))
    parts = [part for file in files for part in _parts(file, part_tokens, model)]
    while True:
        notes = []
        for done, part in enumerate(parts):
            yield Progress("parts", done, len(parts))
            notes.append(Passage(_note_on(part, note_tokens, model, stop), part.source))
        tokens = sum(model.count_tokens(quoted(note.source, note.text)) for note in notes)
        if tokens <= room or len(notes) == 1:
            return [Passage(note.text, f"Summary of {note.source}") for note in notes]
        at_once = max(2, part_tokens // note_tokens)
        parts = [_joined(notes[i : i + at_once]) for i in range(0, len(notes), at_once)]


def _parts(file: AttachmentPart, tokens: int, model: ChatModel) -> Iterator[Passage]:
    """Tokens per character vary, also within a file, so parts are made of counted pieces."""
    group: list[Passage] = []
    used = 0
    for piece in cut(file, max(8, tokens // 3)):
        size = model.count_tokens(piece.text)
        if group and used + size > tokens:
            yield _joined(group)
            group, used = [], 0
        group.append(piece)
        used += size
    yield _joined(group)


def _joined(pieces: Sequence[Passage]) -> Passage:
    text = "\n".join(piece.text for piece in pieces)
    return Passage(text, joined_source(pieces[0].source, pieces[-1].source))


def _note_on(part: Passage, max_tokens: int, model: ChatModel, stop: StopFlag) -> str:
    request = ChatRequest(
        [{"role": "user", "content": quoted(part.source, part.text) + _INSTRUCTION}],
        sampling={"temperature": 0},
        max_tokens=max_tokens,
        thinking=False,
    )
    events = list(model.reply(request, stop))
    stop.check()
    if note := "".join(event.text for event in events if isinstance(event, Text)).strip():
        return note
    raise DunnockError(
        f"The model wrote no summary of {part.source}. Ask a question about the file instead, "
        "or use a model that answers without reasoning first."
    )
