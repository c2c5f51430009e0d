"""Spells an unfinished reply as the model wrote it, so that it can go on from there."""

from engine.chat.formats import ChatFormat
from engine.protocol import WireMessage


def spell_reply_so_far(chat_format: ChatFormat, prompt: str, reply: WireMessage) -> str:
    thoughts, answer = reply.get("reasoning_content", ""), reply.get("content", "")
    block, wrapper = chat_format.reasoning, chat_format.answer
    # Formats that wrap the answer put no line breaks between their markers.
    gap = "" if wrapper else "\n"
    is_open = prompt.rstrip().endswith(block.opener)
    written = ""
    # A template that has closed the block itself has turned reasoning off.
    if is_open or (thoughts and not prompt.rstrip().endswith(block.closer)):
        written = ("" if is_open else block.opener + gap) + thoughts
        if answer:
            written += gap + block.closer + gap * 2 + chat_format.between_blocks
    if answer and wrapper and not prompt.rstrip().endswith(wrapper.opener):
        written += wrapper.opener
    return f"{written}{answer}"
