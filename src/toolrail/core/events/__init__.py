"""Everything that can happen to a conversation. This package is the journal's stored format.

Fields hold plain JSON. A field may be added if it has a default, but none is renamed or removed.
A change that older code would misread raises `VERSION`. Money is in billionths of a dollar.
"""

from typing import NamedTuple, get_args

from toolrail.core.events.calls import *  # noqa: F403
from toolrail.core.events.calls import CallEvent
from toolrail.core.events.requests import *  # noqa: F403
from toolrail.core.events.requests import RequestEvent
from toolrail.core.events.runs import *  # noqa: F403
from toolrail.core.events.runs import HandoverEvent, RunEvent

VERSION = 1

Event = RunEvent | RequestEvent | CallEvent | HandoverEvent

KINDS: dict[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


class Entry(NamedTuple):
    """An event in its place."""

    seq: int
    at: float
    event: Event
