"""A branch of a chat with its options, and the requests that are made from it."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.attachments.fitting import choose_passages, fit
from app.chats.options import ChatOptions
from app.chats.records import StoredMessage
from engine.chat.messages import AttachmentPart, Message, TextPart
from engine.events import Event
from engine.protocol import ChatModel, ChatRequest, PromptSize, WireMessage
from engine.stopping import StopFlag


@dataclass(frozen=True)
class Preview:
    """A message that is still being written: what can be read ahead, and what it will cost."""

    request: ChatRequest
    size: PromptSize
    long_files: Sequence[AttachmentPart]


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    options: ChatOptions
    reply_so_far: Message | None = None
    chat_key: str = ""
    tools: Sequence[Mapping[str, Any]] = ()

    def answer(self, model: ChatModel, stop: StopFlag) -> Iterator[Event]:
        prepared = yield from self.with_passages(model, stop)
        yield from model.reply(prepared.request(model), stop)

    def with_passages(
        self, model: ChatModel, stop: StopFlag
    ) -> Generator[Event, None, "Conversation"]:
        """The same, with passages in place of the files that are too long."""
        fitted = fit(self.messages, model, stop)
        *earlier, question = fitted.messages
        if fitted.long_files:
            passages = yield from choose_passages(fitted, model, stop)
            yield from passages
            excerpts = [AttachmentPart(passage.text, passage.source) for passage in passages]
            question = replace(question, parts=(*question.parts, *excerpts))
        return replace(self, messages=[*earlier, question])

    def preview(self, model: ChatModel, stop: StopFlag) -> Preview:
        fitted = fit(self.messages, model, stop)
        request = replace(self, messages=fitted.messages).request(model)
        size = model.measure(request, stop)
        if fitted.long_files:
            # The passages go before the question, and depend on it.
            *earlier, question = fitted.messages
            files = replace(question, parts=question.attachments)
            request = replace(self, messages=[*earlier, files]).request(model)
            size = replace(size, tokens=size.tokens + fitted.room)
        return Preview(request, size, fitted.long_files)

    def request(self, model: ChatModel) -> ChatRequest:
        options, messages, has_tools = self.options, self.messages, model.info.supports_tools
        if options.system_prompt and options.system_prompt.strip():
            messages = [Message("system", (TextPart(options.system_prompt),)), *messages]
        *rounds, last = (self.reply_so_far or Message("assistant")).steps()
        so_far = last.written
        return ChatRequest(
            [*on_the_wire(messages), *(message for step in rounds for message in step.to_wire())],
            tools=self.tools if has_tools and self.tools else None,
            sampling=options.sampling,
            max_tokens=options.max_tokens,
            thinking=options.thinking,
            reply_so_far=so_far.to_wire() if so_far.text or so_far.reasoning else None,
            report_prompt=True,
            chat_key=self.chat_key,
        )


def on_the_wire(messages: Sequence[Message]) -> list[WireMessage]:
    wire: list[WireMessage] = []
    for message in _alternating(messages):
        steps = message.steps() if message.calls else []
        wire += [one for step in steps for one in step.to_wire()] or [message.to_wire()]
        if message.calls and not wire[-1]["content"].strip():
            # Strict templates refuse an empty reply, and a question straight after a result.
            wire[-1] = {"role": "assistant", "content": "…"}
    return wire


def answerable(history: Sequence[StoredMessage]) -> list[Message]:
    messages: list[Message] = []
    for stored in history:
        if stored.message.text.strip() or stored.message.attachments or stored.message.calls:
            messages.append(stored.message)
        elif stored.outcome and stored.outcome.ending == "failed":
            # The question may be the cause, as when it is too long, and would fail every turn.
            # Its files cannot be, since they are always made to fit.
            failed = messages.pop() if messages else None
            if failed and failed.attachments:
                messages.append(replace(failed, parts=failed.attachments))
    return messages


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Joins a question that got no reply to the next, since strict templates refuse two."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role:
            parts = (*joined[-1].parts, TextPart("\n\n"), *message.parts)
            joined[-1] = Message(message.role, parts)
        else:
            joined.append(message)
    return joined
