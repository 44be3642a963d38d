"""What a conversation does next."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.limits import Limits
from toolrail.core.state import Call, Run, State
from toolrail.core.vocabulary import Reason

WAITS: tuple[Reason, ...] = ("unknown_outcome", "confirmation", "approval", "obstacle", "rate_limit")


@dataclass(frozen=True)
class Begin:
    """Start a run, for a message or for calls that are left from earlier runs."""

    message: str | None
    calls: list[str]
    unanswered: list[str] = field(default_factory=list)
    """Calls that Claude reads of in this run, and must not repeat. They alone are no reason for a run."""


@dataclass(frozen=True)
class Work:
    """Take these calls down the guarded path."""

    calls: list[Call]


@dataclass(frozen=True)
class Answer:
    """Put the results of a turn into the transcript."""

    calls: list[Call]


@dataclass(frozen=True)
class Open:
    """Put the run's notices and its message into the transcript."""

    run: Run
    overtaken: bool = False
    """Claude will not be asked in this run."""


@dataclass(frozen=True)
class Ask:
    """Get Claude's next reply."""

    run: Run


@dataclass(frozen=True)
class Record:
    """A step that needs nothing from outside."""

    events: list[e.Event]


Step = Begin | Work | Answer | Open | Ask | Record


def needs_deps(step: Step) -> bool:
    """A run that only gives way, to newer work or to staff, runs none of the application's code."""
    return isinstance(step, Work | Ask) or (isinstance(step, Open) and not step.overtaken)


def next_step(state: State, limits: Limits, now: float, *, overtaken: bool) -> Step | None:
    """The next step, or None if nothing is due.

    `overtaken` says that the open run lost its driver or is paused, and must give way to newer work.
    """
    run = state.run
    if run is None:
        carried = list(dict.fromkeys([*(call.id for call in state.ready(now)), *state.to_report]))
        message = next(iter(state.waiting), None)
        if not carried and message is None:
            return None
        return Begin(message, carried, [call.id for call in _unanswered(state) if call.id not in carried])

    if calls := [call for call in run.work if call.is_ready(now)]:
        return _skip(run, calls, limits, overtaken=overtaken or bool(state.staff)) or Work(calls)
    if run.turn:
        return Answer(run.turn)
    if state.is_left_to_staff(run):
        return Record(_give_way(state, run, "handover") if run.opened else [end(state, "handover")])
    if state.direct or not (run.opened or run.message or state.unreported):
        return Record([end(state, None)])
    if not run.opened:
        return Open(run, overtaken)
    if run.ending:
        return Record([run.ending if run.ending.failure else end(state, run.ending.reason or run.closing)])
    if overtaken:
        return Record(_give_way(state, run, "interrupted"))
    if not run.closing and run.identical_turns > limits.identical_turns:
        return Record([e.Closing("identical_turns", prompts.CLOSING)])
    if not run.closing and run.iterations >= limits.iterations:
        return Record([e.Closing("iterations", prompts.CLOSING)])
    return Ask(run)


def _unanswered(state: State) -> list[Call]:
    """What was done in a run in which Claude never replied. It reads of that only in the next."""
    last = state.last_answer
    if last is None or last.iterations or state.direct or state.staff:
        return []
    return [call for call in last.calls if call.stage.is_done]


def _skip(run: Run, calls: list[Call], limits: Limits, *, overtaken: bool) -> Record | None:
    """Closes the turn's unstarted calls, if there is a reason not to run them."""
    queued = [call.id for call in calls if call.outcome == "queued"]
    if not queued or not run.turn:
        return None
    if run.ending:
        return Record([e.CallFinished(call, "not_run", prompts.NOT_RUN) for call in queued])
    if overtaken:
        return Record([e.CallFinished(call, "cancelled", prompts.CANCELLED) for call in queued])
    if run.identical_turns > limits.identical_turns:
        return Record([e.CallFinished(call, "not_run", prompts.REPEATED) for call in queued])
    return None


def _give_way(state: State, run: Run, reason: Reason) -> list[e.Event]:
    """Ends an overtaken run. If its sender saw an error, Claude must not act on its message later."""
    ended = end(state, reason)
    if not (run.paused and run.has_sender):
        return [ended]
    if run.iterations or run.retries or state.staff:
        return [replace(ended, abandoned="halfway")]
    return [e.Withdrawn(["message", "instruction"]), replace(ended, abandoned="withdrawn")]


def end(state: State, reason: Reason | None) -> e.RunEnded:
    """Ends the open run. An unknown outcome outranks `reason`, and `reason` outranks whatever waits."""
    run = state.open_run
    wait = awaited(state, run.calls)
    return e.RunEnded(run.id, wait if wait == "unknown_outcome" else reason or wait)


def awaited(state: State, calls: Iterable[Call]) -> Reason | None:
    """The most pressing thing that these calls wait for."""
    found = {_awaited(state, call) for call in calls}
    return next((reason for reason in WAITS if reason in found), None)


def _awaited(state: State, call: Call) -> Reason | None:
    """What a call makes the end of its run wait for."""
    if call.stage.is_in_doubt or call.outcome == "blocked":
        return "unknown_outcome"
    call = state.original(call)
    match call.stage.waits_for:
        case "confirmation" | "approval" as gate:
            return gate
        case "turn":
            return "obstacle" if call.obstacle else "rate_limit"
        case "result" if call.deferred and call.deferred.child in state.children:
            return state.children[call.deferred.child].awaits
    return None
