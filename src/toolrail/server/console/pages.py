"""Renders a page. Its style and script are inline and allowed by hash, so it loads nothing else."""

import base64
import hashlib
import math
from collections.abc import Sequence
from datetime import UTC, tzinfo
from functools import partial
from importlib.resources import files
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from toolrail.server.access import view_of
from toolrail.server.console import markdown, wording

T = TypeVar("T")

Words = Annotated[str, Query(max_length=200)]
"""A search, or a filter by name."""

INDEXING_SECONDS = 1.0
"""How long a search waits for the index. If that is not enough, its page says so, and keeps asking."""


def _joined(suffix: str, *names: str) -> str:
    static = files(__package__) / "static"
    return "\n".join((static / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _allow(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


_STYLE = _joined("css", "base", "inbox", "history", "overview", "chat")
_SCRIPT = _joined("js", "session", "live", "drafts", "inbox", "choosing", "chat")

POLICY = (
    f"default-src 'none'; script-src {_allow(_SCRIPT)}; style-src {_allow(_STYLE)}; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda shown: wording.visible(shown) if type(shown) is str else shown,
)
_templates.filters.update(wording.FILTERS, markdown=markdown.render)
_templates.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT))


def link(request: Request, path: str, /, **query: object) -> str:
    """Under the prefix that the app is mounted at."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return quote(request.scope.get("root_path", "")) + path + (f"?{given}" if given else "")


def here(request: Request) -> str:
    """The address that was asked for, without the prefix."""
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    query = request.scope["query_string"].decode(errors="replace")
    return f"{path}?{query}" if query else path


def redirect(request: Request, path: str, /, **query: object) -> Response:
    return RedirectResponse(link(request, path, **query), 303)


def render(request: Request, template: str, status_code: int = 200, /, **context: Any) -> Response:
    service = view_of(request)
    shared = {
        "link": partial(link, request),
        "here": here(request),
        "session": getattr(request.state, "toolrail_session", None),
        "pauses": _pauses(request),
        "agents": list(service.agents),
        "options": service.options,
        "zone": zone_of(request),
        "is_update": "toolrail-session" in request.headers,
        "version": None,
    }
    return HTMLResponse(_templates.get_template(template).render(shared | context), status_code)


def _pauses(request: Request) -> object:
    """Those in force, which every page shows to staff."""
    return getattr(request.state, "toolrail_pauses", ())


class Page(Generic[T]):
    """One page of a list. A number past the end gives the last page."""

    def __init__(self, rows: Sequence[T], number: int, size: int) -> None:
        self.rows = rows
        self.last = max(math.ceil(len(rows) / size), 1)
        self.number = min(number, self.last)
        self.shown = rows[(self.number - 1) * size : self.number * size]


class Live:
    """A page that the browser asks for again and again. It is only rendered if its `state` has changed."""

    def __init__(self, request: Request, *state: object) -> None:
        self._request = request
        self._version = hashlib.sha256(ascii((state, _pauses(request))).encode()).hexdigest()[:16]
        is_known = request.headers.get("toolrail-version") == self._version
        self.unchanged = Response(status_code=204) if is_known else None

    def render(self, template: str, /, **context: Any) -> Response:
        return render(self._request, template, version=self._version, **context)


def zone_of(request: Request) -> tzinfo:
    """The browser's time zone, which the script puts in a cookie."""
    try:
        return ZoneInfo(request.cookies["toolrail_zone"][:64])
    except (KeyError, ValueError, OSError):
        return UTC
