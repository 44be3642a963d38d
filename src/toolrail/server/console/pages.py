"""Renders a page. Its style and script are inline and allowed by hash, so it loads nothing else."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from toolrail.agent import Agent
from toolrail.internals import store_of
from toolrail.server.console import wording

_STYLE = (files(__package__) / "static/console.css").read_text(encoding="utf-8")
_SCRIPT = (files(__package__) / "static/console.js").read_text(encoding="utf-8")


def _allow(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; script-src {_allow(_SCRIPT)}; style-src {_allow(_STYLE)}; img-src data:; "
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
_templates.filters.update(wording.FILTERS)
_templates.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT))


def link(request: Request, path: str, **query: object) -> str:
    """Under the prefix that the app is mounted at."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return quote(request.scope.get("root_path", "")) + path + (f"?{given}" if given else "")


def redirect(request: Request, path: str, **query: object) -> Response:
    return RedirectResponse(link(request, path, **query), 303)


def render(request: Request, template: str, status_code: int = 200, /, **context: Any) -> Response:
    shared = {
        "link": partial(link, request),
        "session": getattr(request.state, "toolrail_session", None),
        "agents": list(request.app.state.service.agents),
        "version": None,
    }
    return HTMLResponse(_templates.get_template(template).render(shared | context), status_code)


def render_live(
    request: Request, template: str, state: object, context: Callable[[], dict[str, Any]]
) -> Response:
    """For a page that polls: `context` is only worked out if `state` differs from what the browser has."""
    version = hashlib.sha256(ascii(state).encode()).hexdigest()[:16]
    if request.headers.get("toolrail-version") == version:
        return Response(status_code=204)
    return render(request, template, version=version, **context())


def marks(agent: Agent, conversations: Iterable[str]) -> object:
    """A `state` for pages that show these conversations. It blocks."""
    return store_of(agent).marks(list(conversations))
