"""HTTP to a remote server, which gets the request, its own key and nothing else."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any

import httpx2

from app.remote.errors import RemoteError, RemoteKeyError, complaint, refusal
from app.remote.servers import Server
from engine.stopping import StopFlag

CONNECT_SECONDS = 10
LISTING_SECONDS = 20
# A server on a processor may take this long to read a prompt.
SILENCE_SECONDS = 900
MAX_ANSWER_BYTES = 16 * 2**20

_Deliver = Callable[[Any], None]
_END = object()


class Client:
    def __init__(self, server: Server, key: str) -> None:
        if not (key.isascii() and key.isprintable()):
            raise RemoteError("A key is one line of ASCII characters. Copy it again.")
        self._server = server
        self._key = key

    def models(self, stop: StopFlag) -> dict[str, Mapping[str, Any]]:
        async def fetch(deliver: _Deliver) -> None:
            async with self._response("GET", "models", LISTING_SECONDS) as response:
                deliver(self._decoded(await self._body(response)))

        match list(_interruptible(fetch, stop)):
            case [{"data": list(entries)}]:
                named = (e for e in entries if isinstance(e, dict) and isinstance(e.get("id"), str))
                return {entry["id"]: entry for entry in named if entry["id"].isprintable()}
            case [{"object": "list", "data": None}]:  # Ollama with no models
                return {}
        raise self._foreign()

    def check_key(self, stop: StopFlag) -> None:
        """Some servers list their models to anyone. They check a key before they check a method."""

        async def knock(deliver: _Deliver) -> None:
            async with self._response("GET", "chat/completions", LISTING_SECONDS):
                pass

        try:
            list(_interruptible(knock, stop))
        except RemoteError as error:
            if isinstance(error, RemoteKeyError):
                raise

    def chunks(self, body: Mapping[str, Any], stop: StopFlag) -> Generator[Any]:
        async def fetch(deliver: _Deliver) -> None:
            async with self._response("POST", "chat/completions", SILENCE_SECONDS, body) as answer:
                async for event in httpx2.EventSource(answer, MAX_ANSWER_BYTES):
                    if event.data == "[DONE]":
                        return
                    if event.data:
                        deliver(self._decoded(event.data))

        return _interruptible(fetch, stop)

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, patience: int, body: object = None
    ) -> AsyncIterator[httpx2.Response]:
        server = self._server
        headers = {"User-Agent": "Dunnock", "Accept-Encoding": "identity"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        client = httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(patience, connect=CONNECT_SECONDS),
            # The environment may name certificates, but not a proxy or a password.
            verify=httpx2.create_ssl_context(),
            trust_env=False,
        )
        try:
            async with client, client.stream(method, f"{server.url}/{path}", json=body) as answer:
                if not answer.is_success:
                    said = (await self._body(answer)).decode(errors="replace")
                    raise refusal(server, answer.status_code, self._without_key(said), self._key)
                yield answer
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL) as error:
            cause = str(error) or "it did not answer"
            raise RemoteError(f"Cannot reach {server.name} at {server.url}: {cause}.") from error
        except httpx2.TimeoutException as error:
            raise RemoteError(f"{server.name} sent nothing for {patience} seconds.") from error
        except httpx2.SSEError as error:
            raise self._foreign() from error
        except httpx2.HTTPError as error:
            raise self.lost() from error

    def lost(self) -> RemoteError:
        return RemoteError(f"The connection to {self._server.name} was lost before it finished.")

    async def _body(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > MAX_ANSWER_BYTES:
                raise self._foreign()
        return bytes(body)

    def _decoded(self, text: str | bytes) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._foreign() from error
        if isinstance(value, dict) and (value.get("error") or value.get("object") == "error"):
            said = complaint(self._without_key(json.dumps(value)))
            raise RemoteError(f"{self._server.name} failed: {said}")
        return value

    def _without_key(self, text: str) -> str:
        """An error is stored with the chat, and some servers quote the key in theirs."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _foreign(self) -> RemoteError:
        return RemoteError(
            f"{self._server.url} does not answer as an OpenAI-compatible server. Check the address."
        )


def _interruptible(fetch: Callable[[_Deliver], Any], stop: StopFlag) -> Generator[Any]:
    """What `fetch` delivers. A task can be cancelled mid-wait, which a blocking read cannot."""
    delivered: asyncio.Queue[Any] = asyncio.Queue()
    # Closing the runner cancels the task, and so closes its connection.
    with closing(asyncio.Runner()) as runner:
        loop = runner.get_loop()
        task = loop.create_task(fetch(delivered.put_nowait))
        task.add_done_callback(lambda _: delivered.put_nowait(_END))

        def wake() -> None:
            loop.call_soon_threadsafe(delivered.put_nowait, _END)

        with stop.interrupting(wake):
            while (value := loop.run_until_complete(delivered.get())) is not _END:
                stop.check()
                yield value
        stop.check()
        task.result()
