"""Listens on a loopback port, and answers on a thread of its own."""

import errno
import socket
import threading
from collections.abc import Collection

import uvicorn

from app.api.key import checked_key
from app.api.routes import Api
from app.settings import MAX_PORT
from app.worker import Worker
from engine.errors import DunnockError

_HOST = "127.0.0.1"


class ApiServer:
    """Takes its port at once, so that a refusal comes before a long load. Port 0 is any."""

    def __init__(self, worker: Worker, port: int, key: str, aliases: Collection[str] = ()) -> None:
        self._api = Api(worker, checked_key(key), aliases)
        self._socket = _listen(port)
        self.url = f"http://{_HOST}:{self._socket.getsockname()[1]}/v1"
        config = uvicorn.Config(
            self._api,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            # It would advise installing WebSockets whenever a client offers HTTP/2, as Java's does.
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), name="dunnock-api", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._api.withdraw_all()
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()


def _listen(port: int) -> socket.socket:
    if port > MAX_PORT:
        raise DunnockError(f"A port is a number up to {MAX_PORT}, not {port}.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        cause = "another program is using it" if taken else error.strerror
        raise DunnockError(f"Cannot use port {port}: {cause}. Choose another port.") from error
    # Connections inherit it. Without it, a short answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
