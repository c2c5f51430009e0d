"""The seam below the turn loop, which every kind of model implements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from engine.events import Event, ModelInfo
from engine.stopping import StopFlag

# A message in OpenAI's form, which is also the form that chat templates read.
WireMessage = Mapping[str, Any]


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[WireMessage]
    tools: Sequence[Mapping[str, Any]] | None = None
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    # Fields of `Sampling` that replace the model's own defaults.
    sampling: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop_strings: Sequence[str] = ()
    # None leaves it to the template.
    thinking: bool | None = None
    # The beginning of the reply, which the model is to go on from.
    reply_so_far: WireMessage | None = None
    report_prompt: bool = False
    # As OpenAI's: "auto", "none", "required", or {"type": "function", "function": {"name": ...}}.
    tool_choice: str | Mapping[str, Any] = "auto"
    # A JSON schema that the reply's text must follow.
    response_schema: Mapping[str, Any] | None = None
    # False refuses a prompt that is too long, instead of leaving out its oldest turns.
    may_drop_messages: bool = True
    # Names the chat, whose state is then saved and restored.
    chat_key: str = ""
    # True writes as a new process would, so that no earlier request can sway the reply.
    repeatable: bool = False
    # False leaves a local model's JSON unconstrained, to measure what the constraint gains.
    constrained: bool = True

    @property
    def offered_tools(self) -> Sequence[Mapping[str, Any]] | None:
        """A model that may not call tools does not see them either."""
        return None if self.tool_choice == "none" else self.tools


@dataclass(frozen=True)
class PromptSize:
    tokens: int
    dropped_messages: int = 0


class ChatModel(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    def reply(self, request: ChatRequest, stop: StopFlag) -> Iterator[Event]:
        """Ends with `Finished`, also after Stop, unless it raises."""

    def read_ahead(self, request: ChatRequest, stop: StopFlag) -> None:
        """Prepares for a request whose last message is still being typed."""

    def count_tokens(self, text: str) -> int:
        """Any thread may call this, also during a reply and after `close`."""

    def measure(self, request: ChatRequest, stop: StopFlag) -> PromptSize:
        """The same goes for this. A prompt that cannot fit is measured, not refused."""

    def close(self) -> None: ...
