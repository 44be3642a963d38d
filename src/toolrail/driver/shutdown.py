"""Stopping a process without leaving a side effect in doubt."""

import contextlib
from collections.abc import Iterator

from toolrail.core.backoff import LOOK_AGAIN
from toolrail.errors import ToolrailError


class StoppedError(ToolrailError):
    """The process is shutting down. The run is stored, and due for whoever resumes it."""


class Shutdown:
    """Knows whether the process is stopping, and which side effects it must wait for."""

    def __init__(self) -> None:
        self.begun = False
        self._acting: set[object] = set()

    def check(self) -> None:
        if self.begun:
            raise StoppedError("This process is shutting down. The run is stored, and will be resumed.")

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Around a side effect, from before its start to the commit of its result."""
        token = object()
        self._acting.add(token)
        try:
            self.check()
            yield
        finally:
            self._acting.remove(token)

    async def drain(self) -> None:
        """No new step starts from now on. Once this returns, cancelling any run loses nothing."""
        self.begun = True
        await LOOK_AGAIN.until(lambda: not self._acting)
