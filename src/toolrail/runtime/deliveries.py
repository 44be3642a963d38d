"""Sends what is in the outbox.

The work is done on the background loop, so it never holds up a run, and outlives the caller's own loop.
A lock that dies with its process keeps each lane to one sender. A row is removed only once it has arrived.
"""

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from toolrail.config import destinations
from toolrail.config.destinations import SEND_SECONDS, DeliveryError, Destination, Send
from toolrail.config.setup import Setup
from toolrail.core.backoff import Backoff
from toolrail.core.state import Header
from toolrail.display import clean_text, plain
from toolrail.errors import AccessError, NotFoundError
from toolrail.journal.db.forks import after_fork
from toolrail.journal.log.checkpoints import Loaded, StateCache
from toolrail.journal.log.outbox import Address, Lane, Outgoing, Row
from toolrail.journal.store import Store
from toolrail.logs import log, log_without_text
from toolrail.options import is_async
from toolrail.records import utc
from toolrail.runtime import background
from toolrail.tools.execution import Attempt
from toolrail.views.deliveries import Delivery, filled_in

ATTEMPTS = 20
BACKOFF = Backoff.doubling(1, 3600, jitter=0.2)
LONGEST_ASKED_PAUSE = 86_400
PARTING_SECONDS = 15.0
"""How long an agent that is closed, or a process that exits, waits for what is being sent."""
LANES_AT_ONCE = 16
"""For each destination, when a backlog is sent."""
MAX_ERROR = 500

Loop = asyncio.AbstractEventLoop
Job = concurrent.futures.Future[int]


class _Opened(NamedTuple):
    """A row, with what it takes to fill it in."""

    row: Row
    header: Header
    loaded: Loaded


class Deliveries:
    """One agent's outbox: it tells writers whom to address, and sends what they have stored."""

    def __init__(self, setup: Setup, store: Store) -> None:
        self._setup, self._store = setup, store
        self._destinations = destinations.by_name(setup.settings.deliver)
        self._addresses = {
            name: Address(name, it.kinds, it.remind) for name, it in self._destinations.items()
        }
        self._locks, self._vaults = store.locks(), StateCache()
        self._start_afresh()
        after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        self._closing = False
        self._jobs: set[Job] = set()
        self._sweeps: dict[str, Job] = {}
        # These two belong to the background loop.
        self._senders: dict[Lane, asyncio.Task[int]] = {}
        self._retries: dict[Lane, asyncio.TimerHandle] = {}

    def outgoing(self, home: Loop, header: Header) -> Outgoing | None:
        """What a writer collects letters in, or None if nobody listens. `home` is its driver's loop."""
        addresses = self._addresses
        if header.channel:
            addresses = addresses | {it.name: it for it in destinations.channel_addresses(header.channel)}
        return (
            Outgoing(header, list(addresses.values()), partial(self._start, home=home)) if addresses else None
        )

    def sweep(self) -> None:
        """Starts sending what is due, and does not wait for it."""
        home = asyncio.get_running_loop()
        for name in self._destinations:
            if name not in self._sweeps or self._sweeps[name].done():
                self._sweeps[name] = self._submit(_logged(self._send_backlog(name, home, hurry=False)))

    async def send_due(self, *, hurry: bool) -> int:
        """Sends what is due, and says how many arrived. With `hurry`, no retry waits for its time."""
        home = asyncio.get_running_loop()
        jobs = [self._submit(self._send_backlog(name, home, hurry=hurry)) for name in self._destinations]
        return sum(await asyncio.gather(*map(asyncio.wrap_future, jobs)))

    async def aclose(self) -> None:
        """Lets the lanes that are being sent finish, for a while. The rest stays in the outbox."""
        if self._destinations:
            await asyncio.wrap_future(background.submit(self._close()))

    async def _close(self) -> None:
        self._closing = True
        try:
            if self._jobs:
                await asyncio.wait(map(asyncio.wrap_future, self._jobs.copy()), timeout=PARTING_SECONDS)
            while self._retries:
                self._retries.popitem()[1].cancel()
            for sender in self._senders.values():
                sender.cancel()
            if self._senders:
                await asyncio.wait(self._senders.values())
            await self._store.run(self._locks.close)
        finally:
            self._closing = False

    def _submit(self, work: Coroutine[Any, Any, int]) -> Job:
        job = background.submit(work)
        for jobs in (self._jobs, _jobs_at_exit()):
            jobs.add(job)
            job.add_done_callback(jobs.discard)
        return job

    def _start(self, lane: Lane, home: Loop) -> None:
        """Starts sending a lane, from any thread."""
        if lane.destination in self._destinations:
            self._submit(_logged(self._in_turn(lane, home, hurry=False)))

    async def _send_backlog(self, destination: str, home: Loop, *, hurry: bool) -> int:
        due = partial(self._store.due_lanes, self._setup.settings.name, destination, hurry=hurry)
        lanes = await self._store.run(due)

        async def take_from(rest: Iterator[Lane]) -> int:
            arrived = 0
            while not self._closing and (lane := next(rest, None)):
                arrived += await self._in_turn(lane, home, hurry=hurry)
            return arrived

        shared = iter(lanes)
        return sum(await asyncio.gather(*(take_from(shared) for _ in lanes[:LANES_AT_ONCE])))

    async def _in_turn(self, lane: Lane, home: Loop, *, hurry: bool) -> int:
        """Sends a lane once this process's earlier sender of it has finished."""
        while earlier := self._senders.get(lane):
            await asyncio.wait([earlier])
            if earlier.cancelled() and self._closing:
                return 0
        sender = self._senders[lane] = asyncio.create_task(self._send_lane(lane, home, hurry=hurry))
        sender.add_done_callback(lambda _: self._senders.pop(lane))
        return await sender

    async def _send_lane(self, lane: Lane, home: Loop, *, hurry: bool) -> int:
        arrived = 0
        while True:
            async with self._locks.ticket("\n".join(lane)) as ticket:
                if not await ticket.try_acquire() and hurry:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(ticket.acquire(), SEND_SECONDS)
                if not ticket.held:
                    return arrived
                opened = await self._store.run(self._open_next, lane, hurry)
                while opened:
                    if failure := await self._attempt(lane, opened, home):
                        await self._note_failure(lane, opened, failure, home)
                        hurry = False
                        opened = await self._store.run(self._open_next, lane, hurry)
                    else:
                        arrived += 1
                        opened = await self._store.run(self._move_on, lane, opened, hurry)
            # Whoever added a row while we held the lock has left it to us.
            if not await self._store.run(self._store.next_delivery, lane, hurry):
                return arrived

    def _open_next(self, lane: Lane, hurry: bool) -> _Opened | None:
        """The lane's next row. Those that nobody needs to hear any more are dropped on the way."""
        while row := self._store.next_delivery(lane, hurry):
            with contextlib.suppress(AccessError, NotFoundError):  # its conversation was erased just now
                if not self._is_needless_reminder(row):
                    return _Opened(row, *self._store.loaded(row.source, self._vaults))
            self._store.note_arrival(row)
        return None

    def _is_needless_reminder(self, row: Row) -> bool:
        return (
            "reminder" in row.body and self._store.journal.approval(row.body["request_id"]).state != "pending"
        )

    def _move_on(self, lane: Lane, arrived: _Opened, hurry: bool) -> _Opened | None:
        self._store.note_arrival(arrived.row)
        self._vaults.keep(arrived.header, arrived.loaded)
        return self._open_next(lane, hurry)

    async def _attempt(self, lane: Lane, opened: _Opened, home: Loop) -> Exception | None:
        """Sends the parts that have not arrived, and returns what went wrong, if anything did."""
        destination, row, hopeless = self._destinations[lane.destination], opened.row, None
        try:
            parts = await _call(partial(self._parts, destination, opened), home)
            for name in [name for name in parts if name not in row.sent]:
                try:
                    await _call(parts[name], destination.loop or home)
                except DeliveryError as error:
                    if not error.final:
                        raise
                    hopeless = error  # a part that can never arrive does not keep the others back
                    continue
                row.sent.append(name)
                if len(row.sent) < len(parts):
                    await self._store.run(self._store.note_parts, row)
        except Exception as error:
            return error
        return hopeless

    def _parts(self, destination: Destination, opened: _Opened) -> Mapping[str, Send]:
        row, header, loaded = opened
        delivery = Delivery(
            id=row.id,
            kind=row.kind,
            agent=header.agent,
            conversation=header.top_id,
            user=header.user,
            time=utc(row.created_at),
            **filled_in(row.body, row.kind, loaded.vault, self._setup.settings.lines, header),
        )
        return destination.parts(delivery)

    async def _note_failure(self, lane: Lane, opened: _Opened, error: Exception, home: Loop) -> None:
        row, vault = opened.row, opened.loaded.vault
        ours = isinstance(error, DeliveryError)
        text = str(error) if ours else traceback.format_exception_only(error)[0].strip()
        cause = plain(vault.mask(clean_text(text[: 10 * MAX_ERROR])))[:MAX_ERROR]
        pause = _pause(row.attempts + 1, error)
        await self._store.run(self._store.note_failure, row, cause, pause)
        what = f"Delivery {row.id} to {lane.destination}"
        if pause is None:
            log.error("%s is given up; `toolrail deliveries` can send it again. %s", what, cause)
            return
        log.warning("%s failed, and is tried again in %.0f s. %s", what, pause, cause)
        if earlier := self._retries.get(lane):
            earlier.cancel()
        self._retries[lane] = asyncio.get_running_loop().call_later(pause, self._retry, lane, home)

    def _retry(self, lane: Lane, home: Loop) -> None:
        del self._retries[lane]
        if not self._closing:
            self._start(lane, home)


def _pause(attempts: int, error: Exception) -> float | None:
    """The seconds until the next attempt, or None if there is to be none."""
    asked = error if isinstance(error, DeliveryError) else DeliveryError("")
    if asked.final or attempts >= ATTEMPTS:
        return None
    return max(BACKOFF.after(attempts), min(asked.retry_after, LONGEST_ASKED_PAUSE))


async def _logged(work: Awaitable[int]) -> int:
    """For work that nobody waits for. What it could not send stays in the outbox."""
    try:
        return await work
    except Exception as error:
        log_without_text("The outbox cannot be sent just now", error)
        return 0


async def _call(send: Send, home: Loop) -> Any:
    """Runs the application's code in a thread, and then what is async of it on the application's loop."""

    def begin() -> object:
        result = send()
        return _await_on(home, result, send) if inspect.isawaitable(result) else result

    attempt = Attempt(begin, is_async=is_async(send))
    try:
        await attempt.wait(SEND_SECONDS)
    finally:
        attempt.abandon()
    if attempt.result is None:
        raise DeliveryError(f"It did not finish within {SEND_SECONDS:g} seconds.")
    value, error = attempt.result
    if error is None:
        return value
    raise error if isinstance(error, Exception) else DeliveryError(f"It ended with {type(error).__name__}.")


async def _await_on(home: Loop, pending: Awaitable[object], again: Callable[[], Any]) -> object:
    """Awaits something on `home`. If that loop ends first, as a script's does, it is done here."""

    async def there() -> object:
        return await pending

    if not home.is_running():
        return await pending
    outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), home))
    try:
        while not outcome.done() and not home.is_closed():
            await asyncio.wait([outcome], timeout=0.1)
    finally:
        outcome.cancel()
    return await again() if outcome.cancelled() else outcome.result()


@cache
def _jobs_at_exit() -> set[Job]:
    """The jobs that this process waits for when it exits, so that a short script delivers too."""
    jobs: set[Job] = set()
    os.register_at_fork(after_in_child=jobs.clear)
    # Not `atexit`: by the time its functions run, thread pools take no more work, and the journal needs one.
    threading._register_atexit(lambda: concurrent.futures.wait(jobs.copy(), PARTING_SECONDS))  # type: ignore[attr-defined]
    return jobs
