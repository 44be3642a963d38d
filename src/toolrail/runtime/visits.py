"""What callers come to a conversation for: what is due, a message, a decision, or a task from a parent."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from toolrail.core.events import Received
from toolrail.core.limits import to_nano
from toolrail.core.state import Call, State
from toolrail.core.transcript import text_block
from toolrail.driver.driver import Driver, Errand
from toolrail.journal.log.children import child_id
from toolrail.journal.log.conversations import Sender
from toolrail.options import TEXT
from toolrail.privacy.cutting import off_loop_if_large
from toolrail.runtime.intake import Incoming


class Visit:
    """One caller's business with a conversation. This one does whatever is due."""

    sender: Sender | None = None

    def __init__(self, conversation: str, errand: Errand) -> None:
        TEXT.check("`conversation`", conversation)
        self.conversation, self.errand = conversation, errand

    async def before_waiting(self) -> None:
        """Called when the conversation is in other hands."""
        self.errand = replace(self.errand, resume=False)  # any pause from now on is news to this caller

    async def begin(self, driver: Driver) -> None:
        """Called each time the conversation has been taken."""

    def is_over(self, state: State) -> bool:
        if self.errand.message is None:
            return False
        run = state.runs_by_message.get(self.errand.message)
        return run is not None and run.ended is not None


class MessageVisit(Visit):
    """Stores a message, and lasts until its run has ended."""

    def __init__(self, message: Incoming, post: Callable[[Incoming], Awaitable[object]]) -> None:
        super().__init__(message.conversation, Errand(message=message.id, output=message.output))
        self._message, self._post = message, post
        self.sender = None if message.outside else message.sender

    async def before_waiting(self) -> None:
        await self._post(self._message)

    async def begin(self, driver: Driver) -> None:
        is_new = partial(self._message.is_new, driver.state, driver.vault)
        if await off_loop_if_large(self._message.content, is_new):
            driver.add(await self._message.received(driver.vault))


class ChildVisit(Visit):
    """Gives an agent the task in its parent's call, with the parent's user, data and secrets."""

    def __init__(self, parent: Driver, call: Call) -> None:
        header = parent.header
        super().__init__(child_id(header.id, call.tool), Errand(message=call.id, parent=parent))
        path = f"{header.delegate}/{call.tool}" if header.delegate else call.tool
        self.sender = Sender(header.user, data=header.data, parent=header, delegate=path)
        limits, run = parent.settings.limits, parent.run
        left = {
            "tokens": limits.tokens - run.tokens,
            "cost": None if limits.usd is None else max(to_nano(limits.usd) - run.spent, 0),
            "untrusted": sorted(parent.untrusted()),
            "gated": sorted(parent.state.gated),
            "run": run.id,
            "message": run.users_message,
        }
        self._task, self._left, self._secrets = call.arguments["message"], left, parent.vault.secrets

    async def begin(self, driver: Driver) -> None:
        assert self.errand.message is not None
        if not driver.state.received(self.errand.message):
            new = list(set(self._secrets) - set(driver.vault.secrets))
            driver.vault.load(new)
            driver.vault.unsaved += new
            content = [text_block(driver.vault.redact(self._task))]
            driver.add(Received(self.errand.message, content, delegated=self._left))


class CallVisit(Visit):
    """Lasts until the run that carries out a decision, and reports on it, has ended."""

    def __init__(self, conversation: str, call: str) -> None:
        super().__init__(conversation, Errand(call=call))
        self._call = call

    def is_over(self, state: State) -> bool:
        call = state.calls[self._call]
        is_settled = call.stage.waits_for != "turn" and call.id not in state.to_report
        return is_settled and call.run.ended is not None
