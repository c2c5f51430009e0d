"""An MCP server that can misbehave. It speaks the protocol by hand, and so starts at once."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

# One red pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
TOOLS = ["echo", "variable", "family", "picture", "refuse", "die", "hang", "wait", "grow"]


def config(name="test", **fields):
    from app.tools.servers.config import parse_server

    return parse_server(name, {"command": sys.executable, "args": ["-I", __file__], **fields})


def _text(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


def _call(name, text):
    match name:
        case "variable":
            print(f"looked up {os.environ.get(text)}", file=sys.stderr, flush=True)
            return _text(os.environ.get(text, "unset"))
        case "family":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            return _text(json.dumps([os.getpid(), child.pid]))
        case "picture":
            return {"content": [{"type": "image", "mimeType": "image/png", "data": PNG}]}
        case "refuse":
            return _text("No such <city>.", isError=True)
        case "die":
            sys.exit("out of luck")
        case "hang":
            if text:
                Path(text).touch()
            time.sleep(120)
        case "grow":
            TOOLS.append("grown")
            _send({"method": "notifications/tools/list_changed"})
    return _text(text)


def _send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _answer(method, params):
    if method == "initialize":
        facts = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **facts}}
    if method == "tools/list":
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        start = int(params.get("cursor", 0))
        page = [{"name": name, "inputSchema": schema} for name in TOOLS[start : start + 5]]
        return {"result": {"tools": page, **({} if start else {"nextCursor": "5"})}}
    if method == "tools/call":
        return {"result": _call(params["name"], params["arguments"].get("text", ""))}
    return {"error": {"code": -32601, "message": "Unknown method"}}


if __name__ == "__main__":
    print("A banner where only messages belong", flush=True)
    for request in map(json.loads, sys.stdin):
        method, params = request["method"], request.get("params") or {}
        if method == "notifications/cancelled":
            print("cancelled", file=sys.stderr, flush=True)
        elif params.get("name") == "wait":
            # Unlike "hang", it goes on listening.
            print("waiting", file=sys.stderr, flush=True)
        elif "id" in request:
            _send({"id": request["id"], **_answer(method, params)})
