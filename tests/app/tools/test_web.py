"""Every name resolves to the test's own server, so nothing else can be reached."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from app.tools.builtin import web
from app.tools.builtin.page_text import page_text
from tests.support.scripted_model import call
from tests.support.tools import use


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers["Host"].partition(":")[0] + self.path)
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(web, "resolve", lambda host: ["127.0.0.1"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.seen, server.pages = [], {"/": (200, {"Content-Type": "text/html"}, b"<p>Plums")}
        server.url = lambda host, path="/": f"http://{host}:{server.server_port}{path}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def public_site(site, monkeypatch):
    monkeypatch.setattr(web, "is_public", lambda address: True)
    return site


@pytest.fixture
def fetch(assistant, model):
    return lambda url, *decisions: use(assistant, model, call("fetch_page", url=url), *decisions)


def test_only_global_addresses_are_public():
    private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1"
    private += " ::1 :: fe80::1 fd00::1 fec0::1 ::ffff:10.0.0.1 2002:a00:1:: 64:ff9b::a00:1 ::a00:1"
    assert not any(map(web.is_public, private.split()))
    assert all(map(web.is_public, ["1.2.3.4", "2600::1", "64:ff9b::102:304"]))


def test_a_private_address_is_refused_even_when_approved(site, fetch):
    assert "private network" in fetch(site.url("inside.test"), "always").text
    assert "private network" in fetch(site.url("127.0.0.1"), "once").text
    assert site.seen == []


def test_a_redirect_is_checked_afresh(site, fetch, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(web, "is_public", lambda address: next(verdicts))
    site.pages["/old"] = 302, {"Location": "/"}, b""
    assert "private network" in fetch(site.url("fickle.test", "/old"), "once").text
    assert site.seen == ["fickle.test/old"]


def test_approval_is_for_one_host_redirects_included(public_site, fetch):
    site = public_site
    site.pages["/away"] = 302, {"Location": site.url("other.test", "/?q=plum")}, b""
    first = fetch(site.url("Fruit.test"), "always")
    assert (first.text, first.scope) == ("Plums", "fruit.test")
    assert "moved to another host" in fetch(site.url("fruit.test", "/away")).text
    assert fetch(site.url("sub.fruit.test"), "deny").state == "denied"
    assert site.seen == ["fruit.test/", "fruit.test/away"]
    fetch(site.url("other.test"), "always")
    fetch(site.url("fruit.test", "/away"))
    assert site.seen[-1] == "other.test/?q=plum"


def test_what_is_no_web_address_is_refused_without_asking(site, fetch, tmp_path):
    for url in (tmp_path.as_uri(), site.url("fruit.test@other.test"), "http://"):
        assert fetch(url).state == "failed"
    assert site.seen == []


def test_pages_without_end_are_refused(public_site, fetch, monkeypatch):
    monkeypatch.setattr(web, "MAX_PAGE_BYTES", 1_000_000)
    public_site.pages["/big"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(3_000_000))
    public_site.pages["/round"] = 302, {"Location": "/round"}, b""
    assert "larger than 1 MB" in fetch(public_site.url("a.test", "/big"), "always").text
    assert "redirects more than" in fetch(public_site.url("a.test", "/round")).text
    assert "404" in fetch(public_site.url("a.test", "/none")).text


@pytest.mark.parametrize(
    ("head", "encoding", "told"),
    [("", "utf-8", None), ("<meta charset=latin1>", "latin1", None), ("", "cp1252", "cp1252")],
)
def test_a_page_becomes_its_visible_text(head, encoding, told):
    page = f"""{head}<script>x()</script><h1>Café</h1><!-- no --><p>a &lt;b&gt;\n  <a href=/c>d</a>
    <ul><li>one<li>two</ul><pre>if x:\n  y</pre>"""
    assert page_text(page.encode(encoding), told, "http://a.test/b") == (
        "# Café\n\na <b> d (http://a.test/c)\n\n- one\n- two\n\nif x:\n  y"
    )
