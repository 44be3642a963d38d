"""Reads request bodies within the limits, and writes JSON."""

import asyncio
import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import pydantic
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toolrail.server.problems import Problem

MAX_DEPTH = 32
BODY_SECONDS = 30

Model = TypeVar("Model", bound=pydantic.BaseModel)


async def read_json(request: Request, model: type[Model], limit: int) -> Model:
    """Whatever the content type says, since `curl -d` calls everything a form."""
    try:
        value = parse_json(await _read(request, limit) or b"{}")
    except ValueError as error:
        raise Problem("invalid_request", f"The body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Problem("invalid_request", "The body must be a JSON object.")
    try:
        return model.model_validate(value, strict=True)
    except pydantic.ValidationError as error:
        raise invalid(error.errors()) from None


async def read_form(request: Request, limit: int) -> dict[str, str]:
    """Browsers send every line break as CRLF."""
    fields = parse_qsl((await _read(request, limit)).decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def parse_json(text: str | bytes) -> Any:
    too_deep = Problem("invalid_request", f"The JSON is nested deeper than {MAX_DEPTH} levels.")
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent)]
    if any(isinstance(item, dict | list) for item in level):
        raise too_deep
    return value


def invalid(mistakes: Iterable[Mapping[str, Any]]) -> Problem:
    lines = [f"`{'.'.join(map(str, m['loc']))[:80]}`: {m['msg']}." for m in list(mistakes)[:5]]
    return Problem("invalid_request", " ".join(lines))


def dumps(value: object) -> str:
    return json.dumps(value, default=_plain, separators=(",", ":"))


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(value), status, headers, media_type="application/json")


async def _read(request: Request, limit: int) -> bytes:
    too_large = Problem(
        "too_large",
        f"The body is larger than the limit of {limit:,} bytes. The service's --max-body sets it.",
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Problem("too_slow", f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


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
