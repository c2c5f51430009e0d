"""Lets the model read a message while it is typed, so that its reply starts sooner."""

from dataclasses import replace

from app.worker import Worker
from engine.events import Event, Failed, Finished
from engine.protocol import ChatRequest
from ui.bridge import Bridge

DELAY_MILLISECONDS = 450


class ReadAhead:
    def __init__(self, worker: Worker, bridge: Bridge) -> None:
        self._worker = worker
        self._bridge = bridge
        self._reading: ChatRequest | None = None
        self._next: ChatRequest | None = None

    def read(self, request: ChatRequest) -> None:
        if self._reading and _extends(request, self._reading):
            # A new job would cancel the one under way, and lose the chunk that it is reading.
            self._next = request if request != self._reading else None
            return
        self._reading, self._next = request, None
        job = self._worker.read_ahead(request)
        self._bridge.watch(job, lambda events: self._hear(request, events))

    def drop_waiting(self) -> None:
        self._next = None

    def _hear(self, request: ChatRequest, events: list[Event]) -> None:
        if request is self._reading and isinstance(events[-1], Finished | Failed):
            self._reading = None
            if self._next:
                self.read(self._next)


def _extends(request: ChatRequest, earlier: ChatRequest) -> bool:
    *history, draft = request.messages
    *earlier_history, earlier_draft = earlier.messages
    is_same_chat = history == earlier_history and replace(request, messages=()) == replace(
        earlier, messages=()
    )
    return is_same_chat and draft["content"].startswith(earlier_draft["content"])
