"""What callers come to a conversation for: to send a message, or to see a decision carried out."""

from collections.abc import Awaitable, Callable

from toolrail.core.state import State
from toolrail.driver.driver import Driver, Errand
from toolrail.runtime.drivers import Visit
from toolrail.runtime.intake import Incoming


class MessageVisit(Visit):
    """Stores a message, and lasts until its run has ended."""

    def __init__(self, message: Incoming, post: Callable[[Incoming], Awaitable[object]]) -> None:
        super().__init__(message.conversation, Errand(message=message.id, output=message.output))
        self.sender, self._message, self._post = message.sender, message, post

    async def before_waiting(self) -> None:
        await self._post(self._message)

    async def begin(self, driver: Driver) -> None:
        if self._message.is_new(driver.state, driver.vault):
            driver.add(await self._message.received(driver.vault))

    def is_over(self, state: State) -> bool:
        run = state.runs_by_message.get(self._message.id)
        return run is not None and run.ended is not None


class CallVisit(Visit):
    """Lasts until the run that carries out a decision, and reports on it, has ended."""

    def __init__(self, conversation: str, call: str) -> None:
        super().__init__(conversation, Errand(call=call))
        self._call = call

    def is_over(self, state: State) -> bool:
        call = state.calls[self._call]
        is_settled = call.stage.waits_for != "turn" and call.id not in state.unreported
        return is_settled and call.run.ended is not None
