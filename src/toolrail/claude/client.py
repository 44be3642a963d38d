"""One streamed attempt at a request, through any of the SDK's async clients."""

import asyncio
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from toolrail.claude.failures import RequestFailed, before_reply, broken, during_reply
from toolrail.claude.platforms import Platform, check_middleware, platform_of
from toolrail.claude.pools import on_this_loop
from toolrail.claude.reply import ModelReply
from toolrail.claude.stream import DeltaKind, Reader
from toolrail.errors import SetupError

OnDelta = Callable[[DeltaKind, str, str | None], object]

# Seconds without an event, pings aside, after which a reply counts as stalled.
IDLE_TIMEOUT = 300.0
THINKING_TIMEOUT = 1800.0  # inside a thinking block, which is silent when its text is hidden
_CLOSING_TIMEOUT = 1.0  # after the last event; reading to the end lets the connection be reused
COUNT_TIMEOUT = 30.0
_MOST_PINGS = 150  # bytes; a stream that ends after no more than this was only cut

_COUNTED = {
    "model",
    "system",
    "tools",
    "messages",
    "tool_choice",
    "thinking",
    "output_config",
    "context_management",
}
_ID_HEADERS = {"user_profile_id": "anthropic-user-profile-id", "workspace_id": "anthropic-workspace-id"}


class Claude:
    """Sends requests through the given client, or through one built from the environment."""

    def __init__(self, client: Any | None = None) -> None:
        if client is not None and not inspect.iscoroutinefunction(getattr(client, "post", None)):
            raise SetupError(
                f"client= needs one of the SDK's async clients, such as anthropic.AsyncAnthropic(), "
                f"but got {type(client).__name__}. The _sync methods use it too."
            )
        self._given = client
        self.platform = Platform()
        if client is not None:
            check_middleware(client)
            self.platform = platform_of(client)
        # Connections belong to the event loop that opened them.
        self._built: dict[asyncio.AbstractEventLoop, Any] = {}

    async def send(self, request: Mapping[str, Any], on_delta: OnDelta | None = None) -> ModelReply:
        """Raises RequestFailed, SetupError if there is no key, or whatever `on_delta` raises."""
        client = await self._client()
        try:
            stream = await _open(client, request)
        except SetupError:
            await self._close_own()  # so that a key that is set later is found
            raise
        try:
            return await _read(stream, request["model"], on_delta)
        finally:
            await stream.close()

    async def count(self, request: Mapping[str, Any]) -> int:
        """The API's own estimate of a request's prompt, which is free. Raises as `send` does."""
        client = await self._client()
        body, options = _split(client, request)
        counted = {name: value for name, value in body.items() if name in _COUNTED}
        options["timeout"] = COUNT_TIMEOUT
        try:
            answer = await client.post(
                "/v1/messages/count_tokens", cast_to=object, options=options, body=counted
            )
        except Exception as error:
            raise before_reply(error, request["model"]) from error
        match answer:
            case {"input_tokens": int(tokens)} if tokens > 0:
                return tokens
        raise RequestFailed("The server did not answer count_tokens with a count.", "gateway")

    async def aclose(self) -> None:
        """Closes the clients that were built here. A later `send` builds another."""
        await self._close_own()
        for loop in list(self._built):
            if (client := self._built.pop(loop, None)) and loop.is_running():
                asyncio.run_coroutine_threadsafe(client.close(), loop)

    async def _client(self) -> Any:
        if self._given:
            return on_this_loop(self._given)
        loop = asyncio.get_running_loop()
        if loop not in self._built:
            await asyncio.to_thread(importlib.import_module, "anthropic")  # takes a second or two
        if loop not in self._built:
            for other in list(self._built):
                if other.is_closed():
                    self._built.pop(other, None)
            self._built[loop] = _from_environment()
        return self._built[loop]

    async def _close_own(self) -> None:
        if client := self._built.pop(asyncio.get_running_loop(), None):
            await client.close()


def _from_environment() -> Any:
    import anthropic
    import httpx2

    try:
        # Left to itself the SDK closes a dropped client on whichever loop is running, even the wrong one.
        return anthropic.AsyncAnthropic(http_client=anthropic.DefaultAsyncHttpxClient())
    except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise SetupError(f"The ANTHROPIC_* environment variables cannot be used: {error}") from None


async def _open(client: Any, request: Mapping[str, Any]) -> Any:
    """Posts the request. As its events are cast to `object`, the SDK hands them over as plain dicts."""
    import anthropic

    body, options = _split(client, request)
    # Ready bytes spare the SDK's copy of the whole history, but cloud clients and middleware read the body.
    plain = type(client) is anthropic.AsyncAnthropic and not client.middleware
    payload = {"content": _encode(body)} if plain else {"body": body}
    try:
        async with asyncio.timeout(IDLE_TIMEOUT):
            return await client.post(
                "/v1/messages",
                cast_to=object,
                options=options,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
                **payload,
            )
    except TimeoutError:
        raise broken(f"did not begin within {IDLE_TIMEOUT:g} s", None) from None
    except Exception as error:
        raise before_reply(error, request["model"]) from error


def _split(client: Any, request: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The body, and the SDK's options for the fields that travel outside it."""
    body = {**request, "stream": True}
    body["workspace_id"] = body.get("workspace_id") or _workspace_from_environment(client)
    headers = {header: id for name, header in _ID_HEADERS.items() if (id := body.pop(name, None))}
    if betas := body.pop("betas", None):
        headers["anthropic-beta"] = ",".join(betas)
    headers.update(body.pop("extra_headers", {}))
    return body, {"max_retries": 0, "headers": headers, "params": body.pop("extra_query", {})}


def _workspace_from_environment(client: Any) -> str:
    """A key that reaches several workspaces must name one. The SDK reads the variable only for profiles."""
    import anthropic

    workspace = os.environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()
    has_key = type(client) is anthropic.AsyncAnthropic and (client.api_key or client.auth_token)
    if workspace and has_key and _ID_HEADERS["workspace_id"] not in map(str.lower, client.default_headers):
        return workspace
    return ""


def _encode(body: dict[str, Any]) -> bytes:
    from pydantic_core import to_json

    try:
        return to_json(body)
    except ValueError as error:
        message = "The request cannot be written as JSON. Check its text for lone surrogates."
        raise RequestFailed(message, "content", refused=True) from error


async def _read(stream: Any, model: str, on_delta: OnDelta | None) -> ModelReply:
    reader, headers = Reader(), stream.response.headers
    request_id = headers.get("request-id") or headers.get("x-amzn-requestid")
    now = asyncio.get_running_loop().time
    patience, deadline = IDLE_TIMEOUT, now() + IDLE_TIMEOUT
    try:
        async with asyncio.timeout_at(deadline) as timer:
            while True:
                try:
                    if (event := await anext(stream, None)) is None:
                        break
                    if reader.finished:
                        continue
                    delta = reader.feed(event)
                except Exception as error:
                    if reader.finished:
                        break
                    raise during_reply(error, model, request_id, reader) from error
                if delta and on_delta:
                    on_delta(*delta)
                patience = _patience(reader)
                # Moving the timer costs more than reading an event, so it may run 1% early.
                if abs(now() + patience - deadline) > patience / 100:
                    timer.reschedule(deadline := now() + patience)
    except TimeoutError:
        if not timer.expired():
            raise
        if not reader.finished:
            raise broken(f"stalled for {patience:g} s", request_id) from None
    return _complete(reader, stream.response, request_id)


def _patience(reader: Reader) -> float:
    if reader.finished:
        return _CLOSING_TIMEOUT
    return THINKING_TIMEOUT if reader.thinking else IDLE_TIMEOUT


def _complete(reader: Reader, response: Any, request_id: str | None) -> ModelReply:
    if not reader.started and "stream" not in response.headers.get("content-type", "stream"):
        message = "The server did not answer with a Messages API stream. Check ANTHROPIC_BASE_URL."
        raise RequestFailed(message, "gateway", lost=True, request_id=request_id)
    if not reader.started and response.num_bytes_downloaded > _MOST_PINGS:
        message = (
            "The server's stream has no `event:` lines that name the Messages API's events, so the SDK "
            "cannot read it. Have the gateway at ANTHROPIC_BASE_URL pass Anthropic's stream on unchanged."
        )
        raise RequestFailed(message, "gateway", lost=True, request_id=request_id)
    if not reader.finished:
        raise broken("ended before it was complete", request_id)
    try:
        return reader.reply(request_id)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise broken("could not be read", request_id) from error
