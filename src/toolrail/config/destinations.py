"""The entries of `Agent(deliver=)`, as named destinations."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from toolrail.journal.log.outbox import Address
from toolrail.options import Expected, function, list_of
from toolrail.views.deliveries import FOR_CUSTOMER, FOR_STAFF, Delivery, Kind

SEND_SECONDS = 60.0
"""The longest that one message may take."""

Send = Callable[[], object]
"""Sends one message, or raises. Unless it is async, it is called in a thread. Its result may be awaitable."""


class DeliveryError(Exception):
    """Raised by a destination to say when a delivery is tried again: after `retry_after` seconds at the
    earliest, or with `final` not at all."""

    def __init__(self, message: str, *, retry_after: float = 0, final: bool = False) -> None:
        super().__init__(message)
        self.retry_after, self.final = retry_after, final


class Destination:
    """A place that deliveries go to."""

    name: str
    """Its deliveries are stored under this, so it must be the same in every process."""
    kinds: Collection[Kind] = (*FOR_CUSTOMER, *FOR_STAFF)
    remind: float | None = None
    """How many seconds before an approval expires it hears of it again."""
    loop: asyncio.AbstractEventLoop | None = None
    """Where its async work must run. By default that is the loop of whoever caused the delivery."""

    def send(self, delivery: Delivery) -> object:
        """Sends a delivery that is one message."""
        raise NotImplementedError

    def parts(self, delivery: Delivery) -> Mapping[str, Send]:
        """The messages that a delivery consists of, by name. A retry leaves out those that have arrived."""
        return {"": partial(self.send, delivery)}

    def branches(self) -> Sequence["Destination"]:
        """The destinations that it stands for, which fail and are retried apart from each other."""
        return [self]


class _Function(Destination):
    """The application's own function of a `Delivery`."""

    def __init__(self, send: Callable[[Delivery], object]) -> None:
        self._send = send
        named = send.func if isinstance(send, partial) else send
        self.name = getattr(named, "__name__", type(named).__name__)

    def parts(self, delivery: Delivery) -> Mapping[str, Send]:
        return {"": partial(self._send, delivery)}


Deliver = Destination | Callable[[Delivery], object]

DELIVER = list_of(
    Expected(lambda entry: isinstance(entry, Destination) or function("delivery").test(entry), ""),
    "a list of Webhook(...), Notify(...) and functions that take (delivery)",
)


def by_name(entries: Iterable[Deliver]) -> dict[str, Destination]:
    """Destinations that share a name, as two lambdas do, are numbered in their order."""
    found: dict[str, Destination] = {}
    seen: Counter[str] = Counter()
    for entry in entries:
        for it in entry.branches() if isinstance(entry, Destination) else [_Function(entry)]:
            seen[it.name] += 1
            found[it.name if seen[it.name] == 1 else f"{it.name}#{seen[it.name]}"] = it
    return found


def channel_addresses(channel: str) -> tuple[Address, Address]:
    """Where a conversation's own channel takes deliveries: for its customer, and for its staff.

    Every process writes to these, also one that does not serve the channel and so cannot send them.
    """
    return Address(channel, FOR_CUSTOMER), Address(f"{channel}/staff", FOR_STAFF)
