"""One request's place in the worker's queue, as the server's event loop sees it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from app.api.errors import ApiError
from app.remote.errors import RemoteContextError, RemoteError
from app.worker import Worker
from engine.chat.prompt import PromptTooLongError
from engine.errors import DunnockError
from engine.events import Event, Failed, Finished, ModelInfo
from engine.protocol import ChatModel, ChatRequest
from engine.stopping import StopFlag


class Ticket:
    """`check_model` runs when the turn comes, since the window may load another meanwhile."""

    def __init__(
        self,
        worker: Worker,
        request: ChatRequest,
        check_model: Callable[[ModelInfo | None], None],
    ) -> None:
        self._worker = worker
        self._request = request
        self._check_model = check_model
        self._loop = asyncio.get_running_loop()
        self._events: deque[Event] = deque()
        self._arrived = asyncio.Event()
        self._ended = asyncio.Event()
        self._refusal: ApiError | None = None
        self._job = worker.write_when_free(self._write, self._hear)

    async def events(self) -> list[Event]:
        """Waits for at least one."""
        while not self._events:
            self._arrived.clear()
            if not self._events:
                await self._arrived.wait()
        return [self._events.popleft() for _ in range(len(self._events))]

    async def rest(self, seconds: float | None = None) -> None:
        """Returns early when the reply ends. Until then, the model's thread wakes nobody."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), seconds)

    def withdraw(self) -> None:
        self._worker.withdraw(self._job)
        self._hear(Finished("cancelled"))

    def failure(self, event: Event) -> ApiError | None:
        if isinstance(event, Failed):
            return self._refusal or ApiError(500, event.message)
        if isinstance(event, Finished) and event.reason == "cancelled":
            return ApiError(503, "The API was stopped before the reply was complete.")
        return None

    def _write(self, model: ChatModel | None, stop: StopFlag) -> Iterator[Event]:
        has_begun = False
        try:
            self._check_model(model.info if model else None)
            assert model
            for event in model.reply(self._request, stop):
                has_begun = True
                yield event
        except DunnockError as error:
            self._refusal = _classified(error, has_begun)
            raise

    def _hear(self, event: Event) -> None:
        self._events.append(event)
        # A withdrawn job may end after the loop has closed.
        with suppress(RuntimeError):
            if not self._arrived.is_set():
                self._loop.call_soon_threadsafe(self._arrived.set)
            if isinstance(event, Finished | Failed):
                self._loop.call_soon_threadsafe(self._ended.set)


def _classified(error: DunnockError, has_begun: bool) -> ApiError:
    match error:
        case ApiError():
            return error
        case PromptTooLongError() | RemoteContextError():
            return ApiError(400, str(error), "context_length_exceeded", "messages")
        case RemoteError():
            return ApiError(502, str(error))
    # Before the model has read anything, it is the template or a schema that objects.
    return ApiError(500 if has_begun else 400, str(error))
