"""Folds what passes between a conversation and those of the agents that it uses as tools."""

from collections import Counter

from toolrail.core import events as e
from toolrail.core.state import Bill, Run, State
from toolrail.core.vocabulary import Block


def report(state: State, event: e.ChildReported) -> None:
    """A run may report several times, so only what is new since its last report is charged."""
    bill, last = state.unbilled, state.children.get(event.child)
    if last is None or last.run != event.run:
        last = e.ChildReported(event.child, event.run, {}, 0, 0)
    bill.usage += Counter(event.usage) - Counter(last.usage)
    bill.tokens += event.tokens - last.tokens
    bill.spent += (event.cost or 0) - (last.cost or 0) if event.cost is not None else 0
    bill.unpriced |= event.cost is None
    state.children[event.child] = event
    state.tainted_by.update(event.untrusted)
    state.gated.update(event.gated)
    (state.run.children if state.run else bill).receipts.update((it["call"], it) for it in event.receipts)
    if state.run:
        charge(state.run, bill)
        state.unbilled = Bill()


def take_task(state: State, run: Run, given: Block) -> None:
    """A child's runs for one run of its parent count as one, so that asking twice does not pay twice."""
    state.tainted_by.update(given["untrusted"])
    state.gated.update(given.get("gated", ()))
    for earlier in state.runs_by_message.values():
        task = earlier.message and earlier.message.delegated
        if earlier is not run and task and task.get("run") == given.get("run", ""):
            run.earlier_calls += earlier.calls
            run.by_digest.update(earlier.by_digest)


def charge(run: Run, bill: Bill) -> None:
    for account in (run, run.children):
        account.usage += bill.usage
        account.tokens += bill.tokens
        account.spent += bill.spent
        account.unpriced |= bill.unpriced


def settle_debts(state: State, run: Run) -> None:
    """A parent's call gets its answer from the run after which nothing that it led to is still open."""
    calls = [state.original(call) for call in run.calls]
    if run.message and run.message.delegated:
        state.owed[run.message.message] = calls.copy()
    for parents_call, led_to in list(state.owed.items()):
        if worked := any(call in led_to for call in calls):
            led_to += [call for call in calls if call not in led_to]
        if not any(call.stage.is_open or call.id in state.unreported for call in led_to):
            run.answers[parents_call] = state.owed.pop(parents_call)
        elif worked:
            run.updates.append(parents_call)
