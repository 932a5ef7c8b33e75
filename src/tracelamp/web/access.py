"""Who may ask for a profile."""

import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def refusal(headers: Mapping[str, str], client: str | None, token: str | None) -> tuple[int, str] | None:
    """The status and reason with which to refuse a request, if any."""
    host, origin = headers.get("host", ""), headers.get("origin")
    is_foreign = origin is not None and origin.partition("://")[2] != host
    if is_foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return 403, "Requests from other sites' pages are refused."
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())
        return None if is_right else (401, "Give the server's token, as Authorization: Bearer TOKEN.")
    # After DNS rebinding a foreign page passes for same-site, but its name is still in the Host header.
    if (
        _is_remote(client or "")
        or _is_remote(_host_name(host))
        or any(name in headers for name in _PROXY_HEADERS)
    ):
        return 403, "This server has no token, so it answers only direct requests on loopback."
    return None


def _is_remote(name: str) -> bool:
    """A name with no dot or colon is no address and no public name, as for a Unix socket."""
    return ("." in name or ":" in name) and not is_loopback(name)


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return "not.valid"
