"""What a caller waits for. A driver tests it on its own state, and whoever follows a worker on a copy."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.core import events as e
from toolrail.core import mailbox
from toolrail.core.state import Run, State


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What a caller has come to a conversation for. With no message and no call, it is all that is due."""

    message: str | None = None
    """The caller waits for the end of this message's run."""
    call: str | None = None
    """The caller waits for the end of the run that acts on this call's decision or result, and reports it."""
    resume: bool = False
    """What waits after an error is to be tried again now."""
    compact: bool = False
    """The conversation is to be compacted once nothing is due."""

    def run(self, state: State) -> Run | None:
        """The run whose result the caller gets, as far as the state shows that yet."""
        if self.message:
            return state.runs_by_message.get(self.message)
        return state.calls[self.call].run if self.call else state.last_answer

    def is_reached(self, state: State, now: float, mail: Sequence[e.Entry] = ()) -> bool:
        """Whether the wait is over. `mail` is what has been posted, and is not in the state yet."""
        if self.message:
            run = self.run(state)
            return run is not None and run.ended is not None
        if self.has_unread(mail):
            return False
        if self.call:
            call = state.calls[self.call]
            may_start = call.stage.waits_for == "turn" and call.is_ready(now)
            if may_start or call.id in state.to_report:
                return False
            return call.run.ended is not None or self._is_stuck(state, now)
        if state.run:
            return self._is_stuck(state, now)
        return not (state.waiting or state.to_report or state.ready(now))

    def has_unread(self, mail: Sequence[e.Entry]) -> bool:
        """Whether some of this mail may change which run the caller gets, or what that waits for."""
        if self.message:
            return False
        if self.call:
            return any(
                mailbox.subject(it) == self.call or isinstance(it, e.ChildReported) for _, _, it in mail
            )
        return bool(mail)

    def on_parent(self, state: State) -> "Goal":
        """What to wait for next, once this is reached in a child: it is the parent who tells the user."""
        if self.call is None:
            return Goal()
        run = state.calls[self.call].run
        return Goal(call=next(iter([*run.updates, *run.answers]), None))

    def _is_stuck(self, state: State, now: float) -> bool:
        """Whether the open run is paused until its sender asks again, so that others would wait in vain."""
        run = state.open_run
        if run.paused is None or not run.has_sender:
            return False
        return not (self.resume or state.staff or has_newer_work(state, now))


def has_newer_work(state: State, now: float) -> bool:
    """Whether something waits behind the open run."""
    return bool(state.waiting or state.ready(now) or (state.unreported and state.open_run.has_sender))
