import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.api.errors import ApiError
from app.api.guard import MAX_BODY_BYTES, decode_body
from app.api.order import parse_order
from app.api.server import ApiServer
from engine.errors import DunnockError
from tests.support.serving import KEY

BODY = {"model": "maker/pear", "messages": [{"role": "user", "content": "Hi"}]}
PICTURE = {"type": "image_url", "image_url": {"url": "data:,"}}
TOOL = {"type": "function", "function": {"name": "a"}}


def refused(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["message"]


def test_it_listens_only_on_loopback(server):
    port = urlsplit(server.url).port
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]


def test_callers_are_checked(http, server, model):
    own = server.url.removesuffix("/v1")
    for headers, status in [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": f"Bearer {KEY}x"}, 401),
        ({"Authorization": "Bearer clé".encode()}, 401),
        ({"Host": "pear.example"}, 403),
        ({"Host": "localhost.pear.example"}, 403),
        ({"Origin": "https://pear.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert refused(http.post("chat/completions", json=BODY, headers=headers))[0] == status
        assert refused(http.get("models", headers=headers))[0] == status
    assert model.requests == []
    for headers in {"Host": "LOCALHOST:9"}, {"Origin": own}, {"Authorization": f"bearer {KEY}"}:
        assert http.get("models", headers=headers).status_code == 200


def test_an_oversized_body_is_refused_unread(server, http):
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=30)) as connection:
        headers = {"Authorization": f"Bearer {KEY}", "Content-Length": str(MAX_BODY_BYTES + 1)}
        connection.request("POST", "/v1/chat/completions", headers=headers)
        assert connection.getresponse().status == 413
    unannounced = (b" " * 2**20 for _ in range(9))
    assert refused(http.post("chat/completions", content=unannounced))[0] == 413


def test_other_paths_and_methods(http):
    assert refused(http.post("embeddings", json=BODY))[0] == 404
    assert refused(http.get("chat/completions"))[0] == 405


def test_bad_requests_name_their_fault(http, model):
    bodies = [
        (b"{", "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b'{"a": "\\ud800"}', "UTF-8"),
        (b'{"a":' * 70 + b"1" + b"}" * 70, "nested"),
        (b"[" * 100_000, "nested"),
    ]
    changes = [
        ({"model": None}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [PICTURE]}]}, "only text"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stream": "yes"}, "stream"),
        ({"n": 2}, "n is not supported"),
        ({"stop": ["a"] * 65}, "stop"),
        ({"tools": [TOOL, TOOL]}, "tools"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [TOOL], "tool_choice": {**TOOL, "function": {"name": "b"}}}, "not among"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
    ]
    for body, cause in bodies + [(json.dumps(BODY | change), why) for change, why in changes]:
        status, message = refused(http.post("chat/completions", content=body))
        assert status == 400 and cause in message
    assert model.requests == []


FIELDS = (
    "model messages tools tool_choice response_format stop seed top_k stream stream_options n "
    "max_tokens reasoning_effort role content type function name tool_calls text json_schema"
)
names = st.sampled_from([*FIELDS.split(), "user", "assistant"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
)


@given(st.dictionaries(names, values, max_size=2))
def test_any_json_is_taken_or_refused_as_the_clients_fault(change):
    try:
        order = parse_order(decode_body(json.dumps(BODY | change).encode()))
    except ApiError as error:
        assert error.status == 400
    else:
        assert all(isinstance(message["content"], str) for message in order.request.messages)


def test_a_taken_port_and_an_empty_key_are_refused(server):
    with pytest.raises(DunnockError, match="another program"):
        ApiServer(server.worker, urlsplit(server.url).port, KEY)
    with pytest.raises(DunnockError, match="API key"):
        ApiServer(server.worker, 0, "")


def test_closing_frees_the_port(server, http):
    http.get("models")
    server.close()
    socket.create_server(("127.0.0.1", urlsplit(server.url).port)).close()
