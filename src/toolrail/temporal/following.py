"""Follows a conversation in the journal while a worker drives it."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator

from toolrail import events
from toolrail.core import events as e
from toolrail.core.backoff import Backoff
from toolrail.core.goals import Goal, has_newer_work
from toolrail.core.state import Run
from toolrail.driver.listeners import Listeners
from toolrail.errors import ModelError
from toolrail.journal.store import Store
from toolrail.views import lines
from toolrail.views.events import announcements
from toolrail.views.snapshot import Snapshot

POLLING = Backoff((0.05,))


class Follower:
    """Keeps a snapshot up to date for one caller, and tells its listeners what a worker's would hear."""

    def __init__(
        self, snapshot: Snapshot, goal: Goal, listeners: Listeners, reword: lines.Reword | None
    ) -> None:
        self._reword = reword
        self.snapshot, self.goal, self._listeners = snapshot, goal, listeners
        self._run: Run | None = None

    def run(self) -> Run | None:
        """The caller's run. It is remembered, since the state forgets one whose message is withdrawn."""
        if self.goal.has_unread(self.snapshot.mail):
            return None
        self._run = self.goal.run(self.snapshot.state) or self._run
        return self._run

    def is_done(self) -> bool:
        run = self.run()
        if self.goal.message and run and run.ended:  # also if it was withdrawn
            return True
        return self.goal.is_reached(self.snapshot.state, time.time(), self.snapshot.mail)

    async def follow(self, store: Store, watch: "Watch") -> None:
        """Reads what the worker writes, until the goal is reached."""
        state = self.snapshot.state
        while not self.is_done():
            seq = state.seq
            self._take_in(await asyncio.to_thread(store.news, self.snapshot))
            # After news the mailbox is read again at once, since it is read first and may be out of date.
            if state.seq == seq and not self.is_done():
                await watch.moved_on(self.snapshot.header.number, seq)

    def _take_in(self, news: Iterable[e.Event]) -> None:
        """Folds and announces new events. Raises if a pause means that the caller would wait in vain."""
        state = self.snapshot.state
        pauses: list[tuple[Run, e.Paused]] = []
        for event in news:
            if isinstance(event, e.Paused):
                pauses.append((state.open_run, event))
            for shown in self._announcements(event):
                self._listeners.emit(shown)
        for run, pause in reversed(pauses):
            if run.paused and (run is self.run() or self._is_held_up_by(run)):
                error, show = ModelError(pause.error, cause=pause.cause), self.snapshot.vault.display
                error.notice = lines.notice(state, run, self.snapshot.header, self._reword, show)
                raise error

    def _is_held_up_by(self, paused: Run) -> bool:
        state = self.snapshot.state
        will_give_way = paused is not state.run or self.snapshot.mail or has_newer_work(state, time.time())
        return not will_give_way and not self.is_done()

    def _announcements(self, event: e.Event) -> Iterator[events.Event]:
        """A reply's text comes in one piece."""
        header, state, vault = self.snapshot.header, self.snapshot.state, self.snapshot.vault
        is_callers = self.run() is state.run or not (self.goal.message or self.goal.call)
        streams_text = is_callers and not header.parent
        if streams_text and isinstance(event, e.Responded) and (text := vault.display(event.said)):
            goes_on = event.then == "continue" and not text[-1].isspace()
            yield events.TextDelta(text + "\n" if goes_on else text)
        yield from announcements(header, state, vault, event)


class Watch:
    """One query at a time for all who wait on a journal, however many they are."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.Future[None], tuple[int, int]] = {}
        self._polling: asyncio.Task[bool] | None = None

    async def moved_on(self, number: int, seq: int) -> None:
        """Waits until a conversation is past `seq`, or is gone, or the journal fails. A read says which."""
        moved = asyncio.get_running_loop().create_future()
        self._waiting[moved] = (number, seq)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(POLLING.until(self._poll))
        try:
            await moved
        finally:
            del self._waiting[moved]

    async def aclose(self) -> None:
        for moved in self._waiting:
            moved.cancel()
        if self._polling:
            await self._polling

    async def _poll(self) -> bool:
        """Wakes those whose conversations have moved on. True once nobody waits."""
        waiting = dict(self._waiting)
        if not waiting:
            return True
        positions = {}
        with contextlib.suppress(Exception):
            positions = await asyncio.to_thread(self._store.positions, {it for it, _ in waiting.values()})
        for moved, (number, seq) in waiting.items():
            if positions.get(number) != seq and not moved.done():
                moved.set_result(None)
        return False
