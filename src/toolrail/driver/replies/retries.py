"""Tries a failed request again, and pauses the run when that does not help.

Whatever sends a request raises its failure up to here, be it for a reply, a summary or a count.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from toolrail.claude import RequestFailed
from toolrail.core import events as e
from toolrail.core.backoff import Backoff
from toolrail.driver.driver import Driver
from toolrail.errors import ModelError, SetupError
from toolrail.logs import log
from toolrail.privacy import scrubbing

ATTEMPTS = 5
BACKOFF = Backoff.doubling(0.5, 8, jitter=0.5)
RETRY_DEADLINE = 120.0
"""No retry starts later than this many seconds after the first failure, whatever `retry-after` asks."""


async def or_pause(driver: Driver, attempt: Callable[[RequestFailed | None], Awaitable[None]]) -> None:
    """Repeats `attempt`, which gets the last failure, until it returns. A paused run stays open."""
    failure, failures, deadline = None, 0, None
    while True:
        try:
            await attempt(failure)
            return
        except SetupError as error:
            driver.add(e.Paused(str(error), "settings"))
            raise error from None
        except RequestFailed as error:
            failure = error
        failures += 1
        deadline = deadline or time.monotonic() + RETRY_DEADLINE
        pause = max(failure.retry_after or 0, BACKOFF.after(failures))
        message = scrubbing.scrub(driver.vault, failure)
        if not failure.retryable or failures >= ATTEMPTS or time.monotonic() + pause > deadline:
            driver.add(e.Paused(message, failure.cause))
            raise ModelError(message, cause=failure.cause)
        log.warning("%s Trying again in %.1f s.", message, pause)
        await driver.commit()
        await asyncio.sleep(pause)
        await driver.read_mail()
        if driver.state.staff:  # they took over meanwhile, and the loop ends the run
            return
