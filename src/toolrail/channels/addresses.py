"""Checks web addresses, and names destinations after them without giving their secrets away."""

import hashlib

import httpx2

from toolrail.errors import SetupError


def web_address(what: str, url: object) -> httpx2.URL:
    """The error does not repeat the address, which may hold a password."""
    wrong = SetupError(f"{what} must be an address that starts with https:// or http://, and has a host.")
    try:
        parsed = httpx2.URL(url) if isinstance(url, str) else None
    except (httpx2.InvalidURL, UnicodeError):
        raise wrong from None
    if parsed is None or parsed.scheme not in ("http", "https") or not parsed.host:
        raise wrong
    return parsed


def name_for(kind: str, url: str) -> str:
    """It depends on the whole address, so that nothing waiting for one receiver is ever sent to another."""
    return f"{kind}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
