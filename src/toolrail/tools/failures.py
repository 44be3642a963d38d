"""Which exceptions leave it open whether a call has acted."""

from collections.abc import Iterator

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


def is_listed(error: BaseException, kinds: tuple[type[Exception], ...]) -> bool:
    """Whether a tool's `errors` say that nothing happened.

    An answer that cannot be decoded comes after the request has acted. Such an error is a `ValueError`
    too, so it counts only if its own class is listed.
    """
    if _is_decoding(type(error)):
        kinds = tuple(filter(_is_decoding, kinds))
    return isinstance(error, kinds)


def _is_decoding(kind: type) -> bool:
    return any(relative.__name__ in ("JSONDecodeError", "UnicodeDecodeError") for relative in kind.__mro__)


def _descendants(kind: type) -> Iterator[type]:
    """The subclasses in its own library, so that the answer does not depend on what else is imported."""
    library = kind.__module__.partition(".")[0]
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        if subclass.__module__.partition(".")[0] == library:
            yield subclass
            yield from _descendants(subclass)
