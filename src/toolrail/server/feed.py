"""A run's events, kept for clients that come, go and come back."""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import AsyncIterator
from itertools import islice
from typing import Any, NamedTuple

from starlette.responses import StreamingResponse

from toolrail import events
from toolrail.core.state import Header
from toolrail.records import Result
from toolrail.server.bodies import dumps
from toolrail.server.problems import Problem

MAX_BUFFER = 256 * 1024
"""Bytes of events for each run. A client has only a place in them, so a slow one costs nothing."""
KEEP_ALIVE_SECONDS = 15
KEEP_ALIVE = ": waiting\n\n"


class Frame(NamedTuple):
    """An event with its place in the feed. `data` is its JSON."""

    number: int
    kind: str
    data: str

    @property
    def size(self) -> int:
        return len(self.data) + 40  # and its id and name


class Feed:
    """An event's id is this feed's mark and a number, so an id from another process is told apart."""

    def __init__(self) -> None:
        self.header: Header | None = None
        """Of the conversation that the run's message was stored in, if that was done before the run."""
        self._mark = secrets.token_hex(6)
        self._frames: deque[Frame] = deque()
        self._count = self._size = 0
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()
        self._outcome: Result[Any] | Problem | None = None

    def accept(self, conversation: str, message_id: str) -> None:
        self._add({"kind": "accepted", "conversation": conversation, "message_id": message_id})

    def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Done):
            self._add({"kind": event.kind, **vars(event)})

    def end(self, outcome: Result[Any] | Problem) -> None:
        self._outcome = outcome
        self._ended.set()
        if isinstance(outcome, Problem):
            self._add({"kind": "error", **outcome.body})
        else:
            self._add({"kind": "done", "result": outcome})

    def issued(self, event_id: str | None) -> bool:
        return self._place(event_id) is not None

    async def result(self) -> Result[Any]:
        await self._ended.wait()
        if isinstance(self._outcome, Problem):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def accepted(self) -> None:
        """A message that is not even stored is refused with a status, like any other request."""
        if not self._count:
            await self._changed.wait()
        if self._count == 1 and isinstance(self._outcome, Problem):
            raise self._outcome

    async def response(self, last_event_id: str | None) -> StreamingResponse:
        await self.accepted()
        return event_stream(self._as_text(last_event_id))

    async def follow(self, last_event_id: str | None = None) -> AsyncIterator[list[Frame]]:
        """Yields the events after that one as they come, and an empty list after a long silence."""
        seen = self._place(last_event_id) if last_event_id else 0
        if seen == self._count and self._ended.is_set():
            seen -= 1  # every stream ends with the outcome
        while seen != self._count or not self._ended.is_set():
            dropped = self._count - len(self._frames)
            if seen is None or seen < dropped:
                seen = dropped
                yield [_frame(seen, {"kind": "gap"})]
            elif seen < self._count:
                unseen, seen = list(islice(self._frames, seen - dropped, None)), self._count
                yield unseen
            elif not await self._changes_soon():
                yield []

    async def _as_text(self, last_event_id: str | None) -> AsyncIterator[str]:
        async for frames in self.follow(last_event_id):
            lines = (f"id: {self._mark}-{it.number}\nevent: {it.kind}\ndata: {it.data}\n\n" for it in frames)
            yield "".join(lines) or KEEP_ALIVE

    async def _changes_soon(self) -> bool:
        changed = self._changed
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await changed.wait()
        return changed.is_set()

    def _place(self, event_id: str | None) -> int | None:
        mark, _, number = (event_id or "").partition("-")
        if mark == self._mark and number.isdecimal() and len(number) < 12 and int(number) <= self._count:
            return int(number)
        return None

    def _add(self, event: dict[str, Any]) -> None:
        frame = _frame(self._count + 1, event)
        self._frames.append(frame)
        self._count += 1
        self._size += frame.size
        while self._size > MAX_BUFFER and len(self._frames) > 1:
            self._size -= self._frames.popleft().size
        self._changed.set()
        self._changed = asyncio.Event()


def event_stream(text: AsyncIterator[str]) -> StreamingResponse:
    return StreamingResponse(text, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


def _frame(number: int, event: dict[str, Any]) -> Frame:
    return Frame(number, event["kind"], dumps(event))
