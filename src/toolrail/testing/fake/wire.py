"""What passes between the fake API and its two carriers, the in-process transport and the socket."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Ending = Literal["close", "disconnect", "stall"]

PING = b'event: ping\ndata: {"type":"ping"}\n\n'
PING_SECONDS = 0.05
MAX_BODY_BYTES = 32_000_000
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass
class Response:
    status: int
    chunks: list[bytes]
    headers: dict[str, str] = field(default_factory=dict)
    ending: Ending = "close"


# Takes a path, headers by their lower-case names, and a body.
# None means that the connection breaks before any answer.
Handler = Callable[[str, Mapping[str, str], bytes], Awaitable[Response | None]]


class Refusal(Exception):
    """A request that the API would not accept, and why."""

    def __init__(self, reason: str, status: int = 400, **details: Any) -> None:
        super().__init__(reason)
        self.details = details
        self.status = status


def json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        status, [json.dumps(body).encode()], {"content-type": "application/json", **(headers or {})}
    )


def event_response(events: list[Json], ending: Ending = "close") -> Response:
    chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    return Response(200, chunks, {"content-type": "text/event-stream"}, ending)


def error_body(type: str, message: str | None = None, details: Json | None = None) -> Json:
    error: Json = {"type": type, "message": message or type.removesuffix("_error").replace("_", " ")}
    if details:
        error["details"] = details
    return {"type": "error", "error": error}
