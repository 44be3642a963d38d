"""Puts the API and the console together as one ASGI app."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.agent import Agent
from toolrail.errors import SetupError, ToolrailError
from toolrail.journal.log.conversations import OtherAgentError
from toolrail.logs import log
from toolrail.options import check_name
from toolrail.server import access, api, console, metrics, pauses, web_chat
from toolrail.server.bodies import invalid, json_response
from toolrail.server.problems import Problem, problem_of
from toolrail.server.service import Options, Service
from toolrail.server.tokens import DEFAULT_FILE, Tokens

API_ROUTERS = (
    api.for_anyone,
    api.for_applications,
    api.for_reviewers,
    pauses.router,
    metrics.router,
    web_chat.router,
)

_HEADERS = {
    "Content-Security-Policy": console.POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_LIFESPAN = (
    "The service runs without its lifespan, which lets running writes finish at shutdown. Give it to the app "
    "that the service is mounted in, as in FastAPI(lifespan=service.lifespan), or enter it inside your own "
    "with `async with service.lifespan():`."
)


def create_app(
    agents: Agent | Iterable[Agent],
    *,
    tokens: str | os.PathLike[str] | Tokens = DEFAULT_FILE,
    chat_as: str | None = None,
    max_body: int = 1024 * 1024,
    max_runs: int = 1000,
    temporal: str | None = None,
    temporal_namespace: str | None = None,
    oidc: str | None = None,
    banner: str | None = None,
    samples: Iterable[str] = (),
) -> "App":
    """The API and the console. To mount it, also give its `lifespan` to the app that it is mounted in.

    `chat_as` lets reviewers use the chat page as that one user. With `temporal`, the address of a Temporal
    server, workers drive the runs. `oidc` is the issuer through which staff can sign in.
    Every page shows `banner`, and the chat page offers `samples`.
    """
    served = list(agents) if isinstance(agents, Iterable) else [agents]
    if not all(isinstance(agent, Agent) for agent in served):
        raise SetupError("`agents` is an Agent, or a list of them.")
    if chat_as is not None:
        check_name("chat_as", chat_as)
    provider = None
    if oidc is not None:
        from toolrail.server.oidc import Provider

        provider = Provider(oidc)
    options = Options(
        max_body, max_runs, chat_as, temporal, temporal_namespace, banner, tuple(samples), provider
    )
    return App(Service(served, tokens if isinstance(tokens, Tokens) else Tokens(tokens), options))


class App:
    """The service as an ASGI app."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._routes = FastAPI(
            title="toolrail",
            version=version("toolrail"),
            openapi_url=None,
            redirect_slashes=False,
            lifespan=self.lifespan,
            generate_unique_id_function=lambda route: route.name,
        )
        for router in API_ROUTERS:
            self._routes.include_router(router)
        for router in console.ROUTERS:
            self._routes.include_router(router, include_in_schema=False)
        for kind in (Problem, ToolrailError, HTTPException, RequestValidationError, Exception):
            self._routes.add_exception_handler(kind, _explain)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Resumes due work on entry, and lets running writes finish on exit."""
        self._service.stopping = False
        await self._service.start()
        try:
            yield
        finally:
            await self._service.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        scope[access.VIEW] = self._service.view()
        refusal = self._refusal() if scope["type"] == "http" else None
        app: ASGIApp = (
            json_response(refusal.body, refusal.status, refusal.headers) if refusal else self._routes
        )
        if scope["type"] == "http" and _path(scope) == web_chat.PATH:
            # Any page may call it, since it takes a ticket and no cookie.
            app = CORSMiddleware(app, allow_origins=["*"], allow_methods=["POST"], allow_headers=["*"])
        await app(scope, receive, with_headers)

    def _refusal(self) -> Problem | None:
        if self._service.stopping:
            return Problem("stopping", "The service is shutting down. Send the same request again.")
        if not self._service.has_started:
            # Nothing else tells a mounted app that its host stops, so a running write would be cut short.
            log.error(_NO_LIFESPAN)
            return Problem("setup", _NO_LIFESPAN)
        return None


def service_of(app: App) -> Service:
    """For the rest of toolrail; not part of its interface."""
    return app._service


def _path(scope: Scope) -> str:
    """Without the prefix that the app is mounted at."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


async def _explain(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, RequestValidationError):
        problem = invalid(error.errors())
    elif isinstance(error, HTTPException) and error.status_code == 405:
        headers = dict(error.headers or {})
        problem = Problem("method_not_allowed", f"This route does not take {request.method}.")
    elif isinstance(error, HTTPException):
        problem = Problem("not_found", "There is nothing at this address.")
    elif isinstance(error, OtherAgentError) and access.view_of(request).is_limited:
        problem = problem_of(error.as_if_missing)
    else:
        problem = problem_of(error)
    if _path(request.scope).startswith(("/v1", "/healthz", metrics.PATH)):
        return json_response(problem.body, problem.status, problem.headers | headers)
    return console.explain(request, problem)
