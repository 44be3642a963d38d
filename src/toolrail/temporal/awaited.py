"""What a caller waits for, while a worker drives the conversation."""

import time
from typing import Protocol

from toolrail.core.state import Run
from toolrail.records import Approval
from toolrail.runtime.intake import Incoming
from toolrail.views.results import waiting_record
from toolrail.views.snapshot import Snapshot


class Awaited(Protocol):
    """Reads a snapshot that its follower keeps up to date."""

    needs_retry: bool
    """The caller asks again for something that waits after an error."""

    def run(self) -> Run | None:
        """The run that the caller has come for, once it has begun."""

    def is_over(self) -> bool: ...


class AwaitedMessage:
    """The run of a message."""

    def __init__(self, message: Incoming, snapshot: Snapshot) -> None:
        self._message, self._snapshot = message, snapshot
        self._run: Run | None = None
        run = self.run()
        self.needs_retry = bool(run and run.paused)

    def run(self) -> Run | None:
        # It is kept, since a run whose message is withdrawn is no longer found by that.
        state = self._snapshot.state
        if (found := state.runs_by_message.get(self._message.id)) and found is not self._run:
            self._message.is_new(state, self._snapshot.vault)  # raises if another sender won the id
            self._run = found
        return self._run

    def is_over(self) -> bool:
        run = self.run()
        return run is not None and run.ended is not None


class AwaitedDecision:
    """The run that carries a decision out and reports on it."""

    def __init__(self, decided: Approval, snapshot: Snapshot) -> None:
        self._decided, self._snapshot = decided, snapshot
        self._call = call = snapshot.state.calls[decided.call_id]
        self.needs_retry = call.stage.waits_for == "turn" and call.obstacle is not None
        self._earlier = call.run if self.needs_retry or self._is_unread() else None

    def run(self) -> Run | None:
        if self._call.run is self._earlier and not self._is_settled():
            return None
        return self._call.run

    def is_over(self) -> bool:
        return self._is_settled() and self._call.run.ended is not None

    def _is_settled(self) -> bool:
        """Whether a run has done all that can be done about the decision for now."""
        call = self._call
        if call.stage.waits_for == "turn":
            was_tried = call.run is not self._earlier or not self.needs_retry
            return was_tried and call.not_before > time.time()
        return not self._is_unread() and call.id not in self._snapshot.state.unreported

    def _is_unread(self) -> bool:
        call = self._call
        return call.stage.needs_person and waiting_record(self._snapshot.header, call).id == self._decided.id
