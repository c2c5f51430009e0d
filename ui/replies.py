"""The replies being written, in whichever chats they belong to."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from app.chats.records import StoredMessage
from app.chats.reply import GrowingReply
from engine.chat.messages import Message
from engine.events import Event, Finished, Loaded, Progress, Rate, Reasoning, Text, ToolUse
from ui.bridge import Bridge
from ui.model_status import ModelStatus

if TYPE_CHECKING:
    from app.turn import Turn

# With few cores, the model stands still while the window draws.
REDRAW_MILLISECONDS = 80
# An endless paragraph is laid out whole at each update, so a slow update earns a longer rest.
REST_PER_DRAWING = 5
LONGEST_REST_MILLISECONDS = 1000


@dataclass
class LiveReply:
    turn: "Turn"
    model_name: str
    content: GrowingReply
    has_started: bool = False
    is_writing: bool = False
    progress: Progress | None = None
    tokens_per_second: float = 0.0

    def snapshot(self) -> StoredMessage:
        message = Message("assistant", tuple(self.content.parts))
        return replace(self.turn.reply, message=message, outcome=self.content.outcome)


class Replies(QObject):
    """`running` is keyed by chat, so nothing here depends on which chat is on screen."""

    grew = Signal(object)
    started_or_ended = Signal()
    ended = Signal(object)
    asked = Signal(int, object)

    def __init__(self, bridge: Bridge, model: ModelStatus) -> None:
        super().__init__(bridge)
        self._bridge = bridge
        self._model = model
        self.running: dict[int, LiveReply] = {}
        # The store may lack these: its failure can be the very reason that they ended.
        self._ended_early: dict[int, StoredMessage] = {}
        self._undrawn: set[int] = set()
        self._rest = QTimer(self, singleShot=True)
        self._rest.timeout.connect(self._draw)

    def follow(self, turn: "Turn") -> None:
        live = LiveReply(turn, self._model.name, GrowingReply(turn.reply.message.parts))
        self.running[turn.reply.chat_id] = live
        self._bridge.watch(turn.job, partial(self._hear, live))
        self.started_or_ended.emit()

    def live(self, message_id: int) -> LiveReply | None:
        return next((r for r in self.running.values() if r.turn.reply.id == message_id), None)

    def newer_than_stored(self, message_id: int) -> StoredMessage | None:
        live = self.live(message_id)
        return live.snapshot() if live else self._ended_early.get(message_id)

    def stop(self, chat_id: int) -> None:
        if live := self.running.get(chat_id):
            live.turn.job.stop()
            if not live.has_started and next(iter(self.running)) != chat_id:
                # Its job would only end once the reply ahead of it has.
                self._bridge.forget(live.turn.job)
                self._hear(live, [Finished("cancelled")])

    def _hear(self, live: LiveReply, events: list[Event]) -> None:
        live.has_started, was_writing = True, live.is_writing
        for event in events:
            live.content.apply(event)
            match event:
                case Text() | Reasoning():
                    live.is_writing = True
                case ToolUse() as call:
                    live.is_writing, live.progress = False, None
                    if call.state == "asking":
                        self.asked.emit(live.turn.reply.chat_id, call)
                case Progress():
                    live.progress = event
                case Rate(tokens_per_second):
                    live.tokens_per_second = tokens_per_second
                case Loaded(info):
                    live.progress = None
                    self._model.loaded_by_reply(live.model_name, info)
        reply, ending = live.turn.reply, live.content.outcome.ending
        if ending in ("failed", "cancelled"):
            self._ended_early[reply.id] = live.snapshot()
        self._undrawn.add(reply.id)
        if ending != "unfinished":
            del self.running[reply.chat_id]
            self.started_or_ended.emit()
            self._draw()
            self.ended.emit(live.snapshot())
        elif not (self._rest.isActive() and was_writing and live.is_writing):
            self._draw()

    def _draw(self) -> None:
        if not self._undrawn:
            return
        began = time.perf_counter()
        while self._undrawn:
            self.grew.emit(self._undrawn.pop())
        earned = round((time.perf_counter() - began) * 1000 * REST_PER_DRAWING)
        self._rest.start(min(max(earned, REDRAW_MILLISECONDS), LONGEST_REST_MILLISECONDS))
