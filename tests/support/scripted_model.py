"""A `ChatModel` that says what a test tells it to."""

import json
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from engine.chat.calls import new_call_id
from engine.events import Event, Finished, ModelInfo, Report, Text, ToolCall, Usage
from engine.protocol import ChatRequest, PromptSize
from engine.stopping import StopFlag

USAGE = Usage(prompt_tokens=200, completion_tokens=51, prompt_seconds=0.5, completion_seconds=2.0)


class Gate:
    """Holds a script until the test opens it or Stop is pressed."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self._opened = threading.Event()

    def open(self) -> None:
        self._opened.set()

    def wait(self, stop: StopFlag) -> None:
        self.reached.set()
        while not self._opened.wait(0.005):
            stop.check()


Step = str | Event | Gate | Exception


def call(name: str, /, **arguments: object) -> ToolCall:
    raw = f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
    return ToolCall(new_call_id(), name, arguments, raw)


class ScriptedModel:
    """Pass `open` to a `Worker`. With no script left, a reply is "OK"."""

    def __init__(self) -> None:
        self.info = ModelInfo("scripted", "Llama", "int8", "cpu", 1000, supports_tools=True)
        self.opened: list[str] = []
        self.requests: list[ChatRequest] = []
        self.read_aheads: list[ChatRequest] = []
        self.cancelled_read_aheads = 0
        self.read_ahead_gate: Gate | None = None
        self._replies: deque[tuple[Step, ...]] = deque()
        self._loads: deque[tuple[Step, ...]] = deque()

    def will_reply(self, *steps: Step) -> None:
        self._replies.append(steps)

    def will_load(self, *steps: Step) -> None:
        self._loads.append(steps)

    def open(self, name: str, report: Report, stop: StopFlag) -> "ScriptedModel":
        for event in _play(self._loads.popleft() if self._loads else (), stop):
            report(event)
        self.opened.append(name)
        self.info = replace(self.info, name=name)
        return self

    def reply(self, request: ChatRequest, stop: StopFlag) -> Iterator[Event]:
        self.requests.append(request)
        steps = self._replies.popleft() if self._replies else ("OK",)
        yield from _play(steps, stop)
        has_calls = any(isinstance(step, ToolCall) for step in steps)
        yield Finished("tool_calls" if has_calls else "stop", USAGE)

    def read_ahead(self, request: ChatRequest, stop: StopFlag) -> None:
        self.read_aheads.append(request)
        try:
            if self.read_ahead_gate:
                self.read_ahead_gate.wait(stop)
        finally:
            self.cancelled_read_aheads += stop.is_set

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def measure(self, request: ChatRequest, stop: StopFlag) -> PromptSize:
        return PromptSize(sum(self.count_tokens(m["content"]) for m in request.messages))

    def close(self) -> None:
        pass


def last_request(model: ScriptedModel) -> list[tuple[str, str]]:
    return [(message["role"], message["content"]) for message in model.requests[-1].messages]


def joined(events: list[Event], kind: type = Text) -> str:
    return "".join(event.text for event in events if isinstance(event, kind))


def _play(steps: tuple[Step, ...], stop: StopFlag) -> Iterator[Event]:
    for step in steps:
        stop.check()
        if isinstance(step, Exception):
            raise step
        if isinstance(step, Gate):
            step.wait(stop)
        else:
            yield Text(step) if isinstance(step, str) else step
