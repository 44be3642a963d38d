"""How long to wait before trying again, and the one loop that waits for something to become true."""

import asyncio
import inspect
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple


class Backoff(NamedTuple):
    """The seconds to wait after each failure. The last step repeats."""

    steps: tuple[float, ...]
    jitter: float = 0
    """The share by which a pause may be shorter, so that those who failed together do not return together."""

    @classmethod
    def doubling(cls, first: float, longest: float, *, jitter: float = 0) -> "Backoff":
        count = math.ceil(math.log2(longest / first)) + 1
        return cls(tuple(min(first * 2**step, longest) for step in range(count)), jitter)

    def after(self, failures: int) -> float:
        step = self.steps[min(failures, len(self.steps)) - 1]
        return step * random.uniform(1 - self.jitter, 1) if self.jitter else step

    def has_step_after(self, failures: int) -> bool:
        """For those who give up at the end, and do not repeat the last step."""
        return failures <= len(self.steps)

    async def until(self, test: Callable[[], Awaitable[object] | object], seconds: float = math.inf) -> bool:
        """Repeats a test until it gives a true answer. False if `seconds` pass first."""
        pauses = self._pauses(seconds)
        while not (await answer if inspect.isawaitable(answer := test()) else answer):
            if (pause := next(pauses, None)) is None:
                return False
            await asyncio.sleep(pause)
        return True

    def block_until(self, test: Callable[[], object], seconds: float = math.inf) -> bool:
        """Like `until`, for a thread."""
        pauses = self._pauses(seconds)
        while not test():
            if (pause := next(pauses, None)) is None:
                return False
            time.sleep(pause)
        return True

    def _pauses(self, seconds: float) -> Iterator[float]:
        deadline, failures = time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            failures += 1
            yield self.after(failures)


LOOK_AGAIN = Backoff.doubling(0.002, 0.1)
"""For what another task or process is expected to do soon."""
