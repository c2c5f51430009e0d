"""Cuts a result to what the context has room for."""

from dataclasses import replace

from app.chats.outputs import Output
from engine.protocol import ChatModel, ChatRequest
from engine.stopping import StopFlag

# More would keep a processor reading for minutes.
MAX_RESULT_TOKENS = 8_000
# Enough for an error, and for the remark that a result was cut.
_LEAST_TOKENS = 64
_MOST_CHARACTERS_PER_TOKEN = 12


def room_for_results(request: ChatRequest, model: ChatModel, stop: StopFlag) -> int:
    """Leaves a quarter of the context for the answer, and half of the rest for later rounds."""
    context, messages = model.info.context_length, request.messages
    question = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=0)
    turn = [m for index, m in enumerate(messages) if index >= question or m["role"] == "system"]
    free, free_without_history = (
        context * 3 // 4 - model.measure(replace(request, messages=kept), stop).tokens
        for kept in (messages, turn)
    )
    # Old turns give way only to a result that would otherwise be too short to use.
    return min(free_without_history // 2, max(free, context // 8), MAX_RESULT_TOKENS)


def fitted(output: Output, tokens: int, model: ChatModel) -> tuple[str, bool]:
    """What the model is given, and whether that is less than the whole text."""
    tokens = max(tokens, _LEAST_TOKENS)
    pictures = ["[An image is shown to the user. You cannot see it.]"] if output.images else []
    length = min(len(output.text), tokens * _MOST_CHARACTERS_PER_TOKEN)
    while True:
        is_cut = length < len(output.text)
        lines = [output.text[:length], *[_remark(output.text, length)] * is_cut, *pictures]
        given = "\n".join(filter(None, lines)) or "The result is empty."
        if (used := model.count_tokens(given)) <= tokens or not length:
            return given, is_cut
        length = length * tokens * 19 // (used * 20)


def _remark(text: str, length: int) -> str:
    line = text.count("\n", 0, length) + 1
    return f"[Cut in line {line}, after {length} of {len(text)} characters.]"
