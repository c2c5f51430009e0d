"""The ASGI application."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from app.api.completion import Completion, Json
from app.api.errors import ApiError, json_response
from app.api.guard import check_caller, decode_body, read_body
from app.api.order import Order, parse_order
from app.api.ticket import Ticket
from app.worker import Worker
from engine.events import Event, Failed, Finished, ModelInfo

MAX_REQUESTS = 64
# Each write takes a core and the interpreter from the model, so fast tokens travel together.
WRITE_INTERVAL_SECONDS = 0.05


class Api:
    """`aliases` are further names for the loaded model, where that never changes."""

    def __init__(self, worker: Worker, key: str, aliases: Collection[str] = ()) -> None:
        self._worker = worker
        self._key = key
        self._aliases = aliases
        self._started = int(time.time())
        self._admitted = 0
        self._tickets: set[Ticket] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            check_caller(request.headers, self._key)
            match request.method, scope["path"].removesuffix("/").split("/")[1:]:
                case "POST", ["v1", "chat", "completions"]:
                    with suppress(ClientDisconnect):
                        await self._admit(request, send)
                case "GET", ["v1", "models", *name]:
                    await json_response(self._models("/".join(name)))(scope, receive, send)
                case method, ["v1", "chat", "completions"] | ["v1", "models"]:
                    raise ApiError(405, f"{method} is not allowed here.")
                case _:
                    message = "This API has only /v1/models and /v1/chat/completions."
                    raise ApiError(404, message, "unknown_url")
        except ApiError as error:
            await error.response()(scope, receive, send)

    def withdraw_all(self) -> None:
        for ticket in self._tickets.copy():
            ticket.withdraw()

    def _models(self, name: str) -> Json:
        info = self._worker.loaded
        entry = {"object": "model", "created": self._started, "owned_by": "dunnock"}
        listed = [{"id": info.name, **entry, "max_model_len": info.context_length}] if info else []
        if not name:
            return {"object": "list", "data": listed}
        self._check_model(name, info)
        return listed[0]

    def _check_model(self, name: str, loaded: ModelInfo | None) -> None:
        if loaded is None:
            message = "No model is loaded. Choose one in Dunnock, or wait for it to load."
            raise ApiError(503, message, "model_not_loaded")
        if name != loaded.name and name not in self._aliases:
            message = f"The model {name!r:.200} is not loaded. The loaded one is {loaded.name!r}."
            raise ApiError(404, message, "model_not_found", "model")

    async def _admit(self, request: Request, send: Send) -> None:
        if self._admitted >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} requests are already waiting. Try again shortly."
            raise ApiError(429, message, "rate_limit_exceeded")
        self._admitted += 1
        try:
            await self._answer(parse_order(decode_body(await read_body(request))), request, send)
        finally:
            self._admitted -= 1

    async def _answer(self, order: Order, request: Request, send: Send) -> None:
        check_model = partial(self._check_model, order.model)
        check_model(self._worker.loaded)
        ticket = Ticket(self._worker, order.request, check_model)
        self._tickets.add(ticket)
        # With the body read, the next message is the disconnect.
        leaving = asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: ticket.withdraw())
        try:
            if order.stream:
                await (await _streamed(Completion(order), ticket)).stream_response(send)
            else:
                whole = await _whole(Completion(order), ticket)
                await json_response(whole)(request.scope, request.receive, send)
        finally:
            self._tickets.discard(ticket)
            leaving.cancel()


async def _whole(completion: Completion, ticket: Ticket) -> Json:
    await ticket.rest()
    events = await ticket.events()
    ending = next(event for event in events if isinstance(event, Finished | Failed))
    if failure := ticket.failure(ending):
        raise failure
    assert isinstance(ending, Finished)
    return completion.whole(events, ending)


async def _streamed(completion: Completion, ticket: Ticket) -> StreamingResponse:
    # The status waits for the first event, so that a refused prompt gets a real one.
    events = await ticket.events()
    if failure := ticket.failure(events[0]):
        raise failure
    lines = _stream(completion, ticket, events)
    return StreamingResponse(lines, 200, {"Cache-Control": "no-cache"}, "text/event-stream")


async def _stream(
    completion: Completion, ticket: Ticket, events: list[Event]
) -> AsyncIterator[str]:
    yield _lines([completion.opening_chunk()])
    while True:
        chunks: list[Json] = []
        for event in events:
            if failure := ticket.failure(event):
                yield _lines([*chunks, failure.body()])
                return
            chunks += completion.chunks(event)
            if isinstance(event, Finished):
                yield _lines(chunks) + "data: [DONE]\n\n"
                return
        if chunks:
            yield _lines(chunks)
            await ticket.rest(WRITE_INTERVAL_SECONDS)
        events = await ticket.events()


def _lines(chunks: list[Json]) -> str:
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
