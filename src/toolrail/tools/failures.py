"""Which failures of a tool mean that nothing happened, and which leave that open."""

import contextlib
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from http import HTTPStatus
from typing import Any

from toolrail.errors import ToolError

Listed = type[Exception] | int | Mapping[str, str]
"""One of a tool's `errors`: an exception, an HTTP status, or how an error that it returns begins."""

REFUSING_STATUSES = frozenset(it for it in HTTPStatus if 400 <= it < 500) - {HTTPStatus.REQUEST_TIMEOUT}

# By name, so that none of these libraries has to be installed: httpx, requests, urllib, aiohttp, the SDKs.
TRANSPORT_ERRORS = frozenset(
    {
        "APIConnectionError",
        "ClientConnectionError",
        "ConnectionError",
        "IncompleteRead",
        "SMTPServerDisconnected",
        "Timeout",
        "TimeoutError",
        "TransportError",
        "URLError",
        "gaierror",
    }
)
# Every database driver raises OperationalError for a connection that is lost, also during a commit.
_DOUBTFUL = TRANSPORT_ERRORS | {"OperationalError", "TimeoutExpired"}


def may_hide_doubt(kind: type[BaseException]) -> bool:
    """Whether catching this class can catch a timeout or a lost connection."""
    return any(relative.__name__ in _DOUBTFUL for relative in (*kind.__mro__, *_descendants(kind)))


def is_transient(error: BaseException) -> bool:
    if status := _status(error):
        return status == 429 or status >= 500
    return _is_among(type(error), TRANSPORT_ERRORS)


def refusal(error: BaseException, listed: Sequence[Listed], *, acts: bool) -> ToolError | None:
    """What Claude reads of an exception, if a tool's `errors` say that nothing happened.

    An answer that cannot be decoded comes after the request has acted. Such an error is a `ValueError`
    too, so it counts only if its own class is listed.
    """
    if acts and any(map(_leaves_doubt, _with_causes(error))):
        return None
    if (status := _status(error)) in listed:
        return ToolError(f"HTTP {status}: {_body(error) or error}")
    kinds = tuple(it for it in listed if isinstance(it, type))
    if _is_decoding(type(error)):
        kinds = tuple(filter(_is_decoding, kinds))
    return ToolError(str(error)) if isinstance(error, kinds) else None


class ReturnedError(Exception):
    """A side effect returned an error that its `errors` do not list, so it may have acted."""


def returned_error(result: Any, listed: Sequence[Listed], *, acts: bool) -> Exception | None:
    """What a result such as `{"error": ...}` amounts to, for a tool that lists any of that kind.

    Code that answers so often catches every exception, a timeout too. So only the listed texts are refusals.
    """
    starts = tuple(it["error"] for it in listed if isinstance(it, Mapping))
    if not starts:
        return None
    if isinstance(result, str) and '"error"' in result:
        with contextlib.suppress(ValueError):
            result = json.loads(result)
    error = result.get("error") if isinstance(result, Mapping) else getattr(result, "error", None)
    if not error:
        return None
    texts = error.values() if isinstance(error, Mapping) else [error]
    if not acts or any(isinstance(text, str) and text.startswith(starts) for text in texts):
        return ToolError(str(error))
    return ReturnedError(str(error))


def raising(work: Callable[[], Any], listed: Sequence[Listed], *, acts: bool) -> Any:
    """Runs a tool, and raises an error that it returns. So no receipt is made, and no transaction commits."""

    def checked(result: Any) -> Any:
        if error := returned_error(result, listed, acts=acts):
            raise error
        return result

    async def when_done(pending: Awaitable[Any]) -> Any:
        return checked(await pending)

    result = work()
    return when_done(result) if inspect.isawaitable(result) else checked(result)


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "http_status"):
            if isinstance(status := getattr(holder, name, None), int) and 100 <= status < 600:
                return status
    return None


def _body(error: Any) -> str | None:
    """The server's own words. A library's message has the URL instead, which may hold a key."""
    try:
        text = error.response.text
    except Exception:  # it has no response, or a stream that was not read
        return None
    return text.strip() or "no reason was given" if isinstance(text, str) else None


def _leaves_doubt(error: BaseException) -> bool:
    """After a redirect, the status may be that of a second request, which followed one that acted."""
    if status := _status(error):
        return status not in REFUSING_STATUSES or bool(
            getattr(getattr(error, "response", error), "history", None)
        )
    return _is_among(type(error), _DOUBTFUL)


def _with_causes(error: BaseException) -> list[BaseException]:
    """A tool that tries again by itself can be refused because its first try, which timed out, has acted."""
    chain = [error]
    for link in chain:  # it grows meanwhile
        chain += [it for it in (link.__cause__, link.__context__) if it is not None and it not in chain]
    return chain


def _is_among(kind: type, names: Set[str]) -> bool:
    return any(relative.__name__ in names for relative in kind.__mro__)


def _is_decoding(kind: type) -> bool:
    return _is_among(kind, {"JSONDecodeError", "UnicodeDecodeError"})


def _descendants(kind: type) -> Iterator[type]:
    """The subclasses in its own library, so that the answer does not depend on what else is imported."""
    library = kind.__module__.partition(".")[0]
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        if subclass.__module__.partition(".")[0] == library:
            yield subclass
            yield from _descendants(subclass)
