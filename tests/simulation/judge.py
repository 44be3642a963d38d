"""The promises that are checked when a story is over: the ledger against the audit log."""

from collections import Counter

from tests.simulation import policy
from tests.simulation.ledger import deed, user_of

# The judge spells outcomes out, so that a mistake in toolrail's own table cannot hide itself.
DONE = ("ok", "happened")
OPEN = ("queued", "running", "approved", "pending_approval", "unknown")
KEYED = ("credit", "lock")
"""The idempotent tools. A repeat of one runs under the first call's key."""


def effects_are_in_the_log(world, log):
    for effect in world.ledger.effects():
        same = [call for call in log.values() if _deed(call) == effect.deed]
        calls = same if effect.tool in KEYED else [log[effect.key]]
        if not any(call.outcome in DONE for call in calls):
            yield f"{effect} is logged as {log[effect.key].outcome}"


def what_the_log_calls_done_was_done(world, log):
    deeds = {effect.deed for effect in world.ledger.effects()}
    for call in log.values():
        was_done = _deed(call) in deeds if call.name in KEYED else world.has_acted(call.id)
        if call.outcome in DONE and call.name != "lookup" and not was_done:
            yield f"{call.name} {call.id} is logged as {call.outcome}, but the bank knows nothing of it"


def nothing_happened_twice(world, log):
    effects = [effect for effect in world.ledger.effects() if effect.tool != "lock"]
    for key, count in Counter(effect.key for effect in effects).items():
        if count > 1:
            yield f"{key} acted {count} times"
    for done, count in Counter(effect.deed for effect in effects).items():
        if count > len(world.ledger.occasions[done]):
            yield f"{done} happened {count} times, for {world.ledger.occasions[done]}"


def approved_calls_ran_or_show_why_not(world, log):
    """The last word on a call is its reviewer's, the guard's or the bank's, and never a passing fault's."""
    last = {it.call_id: it for it in world.journal.approvals(pending=False) if it.kind == "approval"}
    for call in (log[id] for id, approval in last.items() if approval.state == "approved"):
        endings = {attempt.ending for attempt in world.ledger.attempts_at(call.id)}
        was_vetoed = call.outcome == "vetoed" and world.ledger.guard_answers[call.id] == "vetoed"
        was_removed = call.outcome == "unknown_tool" and call.name in world.faults.struck
        if not (endings - {"unavailable"} or was_vetoed or was_removed or call.outcome == "not_happened"):
            yield f"{call.name} {call.id} was approved, and ended as {call.outcome}: {call.error}"


def no_rate_was_passed(world, log):
    starts = {}
    for attempt in world.ledger.attempts:
        if attempt.tool == "charge":
            starts.setdefault(attempt.key, attempt)
    for first in starts.values():
        within = [it for it in starts.values() if 0 <= it.at - first.at < 3599]
        if sum(user_of(it.chat) == user_of(first.chat) for it in within) > policy.CHARGES_PER_HOUR:
            yield f"too many charges in the hour from {first}"


def no_cap_was_passed(world, log):
    days, runs = Counter(), Counter()
    for at, chat, message, place in world.ledger.bills:
        usage = world.claude.usages[place]
        dollars = sum(usage[kind] * price for kind, price in policy.DOLLARS_PER_MILLION.items()) / 1e6
        days[user_of(chat), at // policy.DAY] += dollars
        if message is not None:
            runs[message] += dollars
    yield from (f"{day} cost ${spent}" for day, spent in days.items() if spent > policy.USD_PER_DAY + 1e-9)
    yield from (
        f"message {it} cost ${spent}" for it, spent in runs.items() if spent > policy.USD_PER_RUN + 1e-9
    )


def no_request_was_refused(world, log):
    return [reason for _, reason in world.claude.refused]


def nothing_is_left_open(world, log):
    yield from (f"{call.name} {call.id} is {call.outcome}" for call in log.values() if call.outcome in OPEN)
    yield from (f"{chat} is still due" for chat in world.journal.due())


CHECKS = [
    no_request_was_refused,
    nothing_happened_twice,
    nothing_is_left_open,
    effects_are_in_the_log,
    what_the_log_calls_done_was_done,
    approved_calls_ran_or_show_why_not,
    no_rate_was_passed,
    no_cap_was_passed,
]


def review(world):
    log = {call.id: call for call in world.journal.calls()}
    for check in CHECKS:
        for detail in check(world, log):
            world.ledger.expect(False, check.__name__.replace("_", " "), detail)


def _deed(call):
    return deed(call.conversation, call.name, call.arguments or {})
