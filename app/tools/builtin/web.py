"""Fetches a page from a public address on a host that the user has approved."""

import base64
import ipaddress
import socket
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from app.chats.outputs import Image, Output
from app.tools.tool import Arguments, Tool, text_parameters
from engine.errors import DunnockError
from engine.stopping import StopFlag

if TYPE_CHECKING:
    import httpx2

MAX_PAGE_BYTES = 15_000_000
MAX_REDIRECTS = 5
_QUIET_SECONDS = 20
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


def fetch_tool(is_allowed: Callable[[str], bool]) -> Tool:
    """`is_allowed` says whether a host has a lasting approval."""
    return Tool(
        "fetch_page",
        "Fetch a web page and return its text.",
        text_parameters(["url"], url="The page's full http or https address"),
        partial(_fetch, is_allowed),
        scope=lambda arguments: _host(_address(arguments["url"])),
    )


def resolve(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        # These forms carry an IPv4 address, which is where the packets go.
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _address(text: str) -> "httpx2.URL":
    import httpx2

    try:
        url = httpx2.URL(text.strip() if "://" in text else f"https://{text.strip()}")
    except (httpx2.InvalidURL, ValueError) as error:
        raise DunnockError(f"That is not a web address: {error}.") from error
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo:
        raise DunnockError("Only http and https addresses without a user name can be fetched.")
    return url


def _host(url: "httpx2.URL") -> str:
    """In ASCII, so that letters of another script cannot pass for a familiar name."""
    return url.raw_host.decode("ascii")


def _fetch(is_allowed: Callable[[str], bool], arguments: Arguments, stop: StopFlag) -> Output:
    import httpx2

    url = _address(arguments["url"])
    approved = _host(url)
    for _ in range(MAX_REDIRECTS + 1):
        try:
            result = _get(url, stop)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
            raise DunnockError(f"{_host(url)} cannot be reached: {error}.") from error
        if isinstance(result, Output):
            return result
        url = _address(str(result))
        if _host(url) != approved and not is_allowed(_host(url)):
            raise DunnockError(f"The page has moved to another host. To go on, fetch {url}")
    raise DunnockError(f"The page redirects more than {MAX_REDIRECTS} times.")


def _get(url: "httpx2.URL", stop: StopFlag) -> "Output | httpx2.URL":
    """The page, or where it has moved to."""
    import httpx2

    addresses = resolve(host := _host(url))
    if not all(map(is_public, addresses)):
        raise DunnockError(f"{host} is on this computer or a private network, so it is refused.")
    stop.check()
    # The connection goes to the address that was checked: a second look-up, or a proxy's, could
    # give another. IPv4 is preferred, since many networks have no route for IPv6.
    pinned = url.copy_with(host=min(addresses, key=lambda address: ":" in address))
    headers = {"Host": url.netloc.decode("ascii"), "User-Agent": "Dunnock"}
    with (
        httpx2.Client(trust_env=False, timeout=_QUIET_SECONDS) as client,
        client.stream("GET", pinned, headers=headers, extensions={"sni_hostname": host}) as reply,
    ):
        if reply.has_redirect_location:
            return url.join(reply.headers["location"])
        if not reply.is_success:
            raise DunnockError(f"{host} answered {reply.status_code} {reply.reason_phrase}.")
        body = bytearray()
        for chunk in reply.iter_bytes():
            stop.check()
            body += chunk
            if len(body) > MAX_PAGE_BYTES:
                raise DunnockError(f"The page is larger than {MAX_PAGE_BYTES // 10**6} MB.")
    return _readable(bytes(body), reply, str(url))


def _readable(body: bytes, reply: "httpx2.Response", address: str) -> Output:
    from app.tools.builtin.page_text import page_text

    kind = reply.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if "html" in kind:
        return Output(page_text(body, reply.encoding if reply.charset_encoding else None, address))
    if kind.startswith("text/") or kind.endswith(("json", "xml", "javascript", "yaml")):
        return Output(body.decode(reply.encoding or "utf-8", "replace").removeprefix("\ufeff"))
    if kind.startswith("image/"):
        return Output("", (Image(kind, base64.b64encode(body).decode()),))
    raise DunnockError(f"The address holds {kind}, which is not text.")
