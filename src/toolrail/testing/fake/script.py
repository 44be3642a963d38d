"""The steps that a script is written in."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from toolrail.testing.fake.wire import ERROR_TYPES, Json, error_body


@dataclass(frozen=True)
class Call:
    """A tool call. `raw` is streamed in place of `input`, and may be malformed or cut short."""

    name: str
    input: Json = field(default_factory=dict)
    id: str | None = None
    raw: str | None = None


Block: TypeAlias = str | Call | Json
Content: TypeAlias = Block | Sequence[Block]


@dataclass(frozen=True)
class Reply:
    """A reply with more said about it than its content.

    `stop_reason` is `tool_use` if the content holds a call, else `end_turn`. `thinking` puts a signed
    block first. `usage` overrides the fields it names. `delay` is in seconds, before the first byte,
    and `chunk` in characters per delta. `container` is the id of the one that its code ran in.
    """

    content: Content
    stop_reason: str | None = None
    thinking: str | None = None
    usage: Json | None = None
    stop_details: Json | None = None
    delay: float = 0
    chunk: int | None = None
    container: str | None = None

    def __post_init__(self) -> None:
        if self.chunk is not None and self.chunk < 1:
            raise ValueError(f"chunk is the number of characters per delta: use 1 or more, not {self.chunk}")


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong. Make one with a class method.

    `after` counts the deltas of `step` that arrive first. If there are fewer, all its blocks arrive.
    """

    kind: Literal["status", "stream_error", "cut", "disconnect", "stall"]
    step: "Step | None" = None
    after: int = 1
    http_status: int = 500
    body: Json = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def status(
        cls,
        status: int,
        type: str | None = None,
        message: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
        paths: Sequence[str] = (),
    ) -> "Fault":
        """An HTTP error, by default of the type that the API gives that status."""
        details: Json = {"error_code": code, "paths": list(paths)}
        given = {name: value for name, value in details.items() if value}
        body = error_body(type or ERROR_TYPES.get(status, "api_error"), message, given)
        named = {name.lower(): str(value) for name, value in (headers or {}).items()}
        return cls("status", http_status=status, body=body, headers=named)

    @classmethod
    def stream_error(cls, step: "Step", type: str = "overloaded_error", after: int = 1) -> "Fault":
        """An `error` event inside a stream that began with HTTP 200."""
        status = next((status for status, name in ERROR_TYPES.items() if name == type), 500)
        return cls("stream_error", step, after, status, error_body(type))

    @classmethod
    def cut(cls, step: "Step", after: int = 1) -> "Fault":
        """A stream that closes cleanly, with no stop reason."""
        return cls("cut", step, after)

    @classmethod
    def disconnect(cls, step: "Step | None" = None, after: int = 1) -> "Fault":
        """A connection that breaks: within `step`, or without one before any answer."""
        return cls("disconnect", step, after)

    @classmethod
    def stall(cls, step: "Step", after: int = 1) -> "Fault":
        """A stream that sends only pings until the client gives up."""
        return cls("stall", step, after)


Step: TypeAlias = Content | Reply | Fault | Callable[[Json], "Step | Awaitable[Step]"]
