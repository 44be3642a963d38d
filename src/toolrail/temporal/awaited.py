"""What a caller waits for, while a worker drives the conversation."""

import time
from typing import Protocol

from toolrail.core import mailbox
from toolrail.core.state import Run
from toolrail.runtime.intake import Incoming
from toolrail.views.snapshot import Snapshot


class Awaited(Protocol):
    """Reads a snapshot that its follower keeps up to date."""

    snapshot: Snapshot

    def run(self) -> Run | None:
        """The run that the caller has come for, as far as that is known."""

    def is_over(self) -> bool: ...


class AwaitedMessage:
    """The run of a message."""

    def __init__(self, snapshot: Snapshot, message: Incoming) -> None:
        self.snapshot, self._message = snapshot, message
        self._run = snapshot.state.runs_by_message.get(message.id)

    def run(self) -> Run | None:
        # It is kept, since a run whose message is withdrawn is no longer found by that.
        self._run = self.snapshot.state.runs_by_message.get(self._message.id, self._run)
        return self._run

    def is_over(self) -> bool:
        run = self.run()
        return run is not None and run.ended is not None


class AwaitedCall:
    """The run that acts on a decision or a result that was posted for a call, and reports on it."""

    def __init__(self, snapshot: Snapshot, call: str) -> None:
        self.snapshot, self._call = snapshot, snapshot.state.calls[call]

    def run(self) -> Run | None:
        return None if self._is_unread() else self._call.run

    def is_over(self) -> bool:
        call = self._call
        may_run = call.stage.waits_for == "turn" and call.is_ready(time.time())
        if self._is_unread() or may_run or call.id in self.snapshot.state.to_report:
            return False
        return call.run.ended is not None or _waits_for_its_sender(call.run)

    def _is_unread(self) -> bool:
        posted = (it.event for it in self.snapshot.posted if mailbox.subject(it.event) == self._call.id)
        return any(mailbox.accept(self.snapshot.state, event) for event in posted)


class AwaitedParent:
    """The run in which a parent passes on its child's news, or its last one if there is none to pass on."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def run(self) -> Run | None:
        state = self.snapshot.state
        return state.run if state.run and not state.run.has_sender else state.last_run or state.run

    def is_over(self) -> bool:
        state = self.snapshot.state
        is_at_rest = state.run is None or _waits_for_its_sender(state.run)
        return is_at_rest and not (self.snapshot.mail or state.to_report)


def _waits_for_its_sender(run: Run) -> bool:
    """No worker takes such a run up, so whoever else waits for it gets its error."""
    return run.paused is not None and run.has_sender
