"""Servers on loopback: Dunnock's own API around a scripted model, and one that plays any bytes."""

import json
import threading
from collections import deque
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from app.api.server import ApiServer
from app.worker import Worker

KEY = "open-sesame"


@contextmanager
def serving(open_model, name):
    with closing(Worker(open_model)) as worker, closing(ApiServer(worker, 0, KEY)) as server:
        list(worker.load(name).follow())
        server.start()
        server.worker = worker
        yield server


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


class PlayedServer(ThreadingHTTPServer):
    """Lists one model, pear. With no script left, a reply is "OK"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Player)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.key = ""
        self.open_path = ""
        self.listing = {"data": [{"id": "pear", "max_model_len": 1000}]}
        self.headers = []
        self.bodies = []
        self.scripts = deque()
        self.client_left = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will_stream(self, *steps):
        """A step is a chunk, raw bytes, or None to wait until the client leaves."""
        self.scripts.append((200, "text/event-stream", steps))

    def will_refuse(self, status, body):
        self.scripts.append((status, "application/json", [json.dumps(body).encode()]))

    def close(self):
        self.shutdown()
        self.server_close()


class _Player(BaseHTTPRequestHandler):
    def do_GET(self):
        self._play(200, "application/json", [json.dumps(self.server.listing).encode()])

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        usual = 200, "text/event-stream", [delta("stop", content="OK")]
        self._play(*(self.server.scripts.popleft() if self.server.scripts else usual))

    def log_message(self, *_):
        pass

    def _play(self, status, kind, steps):
        self.server.headers.append(dict(self.headers))
        key = "" if self.path == self.server.open_path else self.server.key
        if key and self.headers["Authorization"] != f"Bearer {key}":
            status, steps = 401, []
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        for step in steps:
            if step is None:
                self.rfile.read()
                self.server.client_left.set()
            else:
                is_raw = isinstance(step, bytes)
                self.wfile.write(step if is_raw else f"data: {json.dumps(step)}\n\n".encode())
