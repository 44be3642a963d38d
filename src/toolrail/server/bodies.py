"""Reads request bodies within the limits, and writes JSON."""

import asyncio
import contextlib
import dataclasses
import json
import math
import string
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import pydantic
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toolrail.server.problems import Problem
from toolrail.tools.media import MAX_IMAGE_BYTES

MAX_DEPTH = 32
BODY_SECONDS = 30
ATTACHED_BYTES = 75_000_000
"""What attachments may add to a body: an image of the largest size, in base64, with a form's escapes."""
UPLOADS_AT_ONCE = 4
"""Bodies that may be in memory with more than the ordinary limit."""
_BASE64 = (string.ascii_letters + string.digits + "+/\\").encode()

Model = TypeVar("Model", bound=pydantic.BaseModel)


async def read_json(request: Request, model: type[Model], limit: int) -> Model:
    return json_body(await _read(request, limit), model)


async def read_form(request: Request, limit: int) -> dict[str, str]:
    return form_body(await _read(request, limit))


@contextlib.asynccontextmanager
async def with_attachments(request: Request, limit: int, turns: asyncio.Semaphore) -> AsyncIterator[bytes]:
    """A body that attachments may take past `limit`. It then holds one of the `turns`, so leave soon."""
    async with contextlib.AsyncExitStack() as held:
        yield await _read(request, limit, partial(held.enter_async_context, turns))


def check_size(size: int, limit: int) -> None:
    """`size` is that of a body, or of what it holds beside its attachments."""
    if size > limit:
        raise Problem(
            "too_large",
            f"The body is larger than the limit of {limit:,} bytes. The service's --max-body sets it.",
        )


def json_body(body: bytes, model: type[Model]) -> Model:
    """Whatever the content type says, since `curl -d` calls everything a form."""
    try:
        value = parse_json(body or b"{}")
    except ValueError as error:
        raise Problem("invalid_request", f"The body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Problem("invalid_request", "The body must be a JSON object.")
    try:
        return model.model_validate(value, strict=True)
    except pydantic.ValidationError as error:
        raise invalid(error.errors()) from None


def form_body(body: bytes) -> dict[str, str]:
    """Browsers send every line break as CRLF."""
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def parse_json(text: str | bytes) -> Any:
    too_deep = Problem("invalid_request", f"The JSON is nested deeper than {MAX_DEPTH} levels.")
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent) if type(child) in (dict, list)]
    if level:
        raise too_deep
    return value


def invalid(mistakes: Iterable[Mapping[str, Any]]) -> Problem:
    lines = [f"`{'.'.join(map(str, m['loc']))[:80]}`: {m['msg']}." for m in list(mistakes)[:5]]
    return Problem("invalid_request", " ".join(lines))


def dumps(value: object) -> str:
    return json.dumps(value, default=_plain, separators=(",", ":"))


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(value), status, headers, media_type="application/json")


async def _read(
    request: Request, limit: int, take_turn: Callable[[], Awaitable[None]] | None = None
) -> bytes:
    """With `take_turn`, attachments may take it past the limit, once that has returned."""

    def check(size: int) -> None:
        if take_turn is None:
            check_size(size, limit)
        elif size > limit + ATTACHED_BYTES:
            raise Problem("too_large", f"Attachments may have {MAX_IMAGE_BYTES:,} bytes in all.")

    check(int(request.headers.get("content-length", 0)))
    body, beside = bytearray(), 0
    try:
        async with asyncio.timeout(BODY_SECONDS) as timer:
            async for chunk in request.stream():
                if take_turn and len(body) <= limit < len(body) + len(chunk):
                    timer.reschedule(None)  # waiting for a turn is not the sender's slowness
                    await take_turn()
                    timer.reschedule(asyncio.get_running_loop().time() + BODY_SECONDS)
                body += chunk
                check(len(body))
                # Parsing takes many times the memory of a body that is all brackets or fields.
                check_size(beside := beside + _beside_base64(chunk), limit)
    except (TimeoutError, ClientDisconnect):
        raise Problem("too_slow", f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _beside_base64(body: bytes) -> int:
    """How many bytes are not those of base64, as JSON or a form writes it."""
    return len(body.translate(None, _BASE64)) - body.count(b"%2F") - body.count(b"%2B")


def _finite(number: str) -> float:
    """In edited arguments, NaN and infinity would silently become null."""
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:40]} is not a finite number")
    return value


def _children(value: object) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Decimal):
        return f"{value:f}"
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
