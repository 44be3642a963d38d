"""The promises that are checked when a story is over: the ledger against the audit log."""

import itertools
from collections import Counter

from tests.simulation import model, money, policy
from tests.simulation.ledger import deed, user_of
from tests.simulation.policy import KEYED, NOT_AT_THE_BANK
from tests.simulation.release import first_name

# The judge spells outcomes out, so that a mistake in toolrail's own table cannot hide itself.
DONE = ("ok", "happened")
OPEN = (
    "queued",
    "running",
    "approved",
    "pending_approval",
    "pending_confirmation",
    "confirmed",
    "deferred",
    "unknown",
)


def effects_are_in_the_log(world, log):
    for effect in world.ledger.logged_effects():
        same = [call for call in log.values() if _deed(world, call) == effect.deed]
        calls = same if effect.tool in KEYED else [log[effect.key]]
        if not any(call.outcome in DONE for call in calls):
            yield f"{effect} is logged as {log[effect.key].outcome}"


def what_the_log_calls_done_was_done(world, log):
    deeds = {effect.deed for effect in world.ledger.effects()}
    for call in log.values():
        was_done = _deed(world, call) in deeds if call.name in KEYED else world.ledger.has_acted(call.id)
        if call.outcome in DONE and call.name not in NOT_AT_THE_BANK and not was_done:
            yield f"{call.name} {call.id} is logged as {call.outcome}, but the bank knows nothing of it"


def nothing_happened_twice(world, log):
    effects = [effect for effect in world.ledger.logged_effects() if effect.tool != "lock"]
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
        if _may_end_without_the_bank(world, call):
            continue
        endings = {attempt.ending for attempt in world.ledger.attempts_at(call.id)}
        was_vetoed = call.outcome == "vetoed" and world.ledger.guard_answers[call.id] == "vetoed"
        was_removed = call.outcome == "unknown_tool" and call.name in world.faults.struck
        if not (endings - {"unavailable"} or was_vetoed or was_removed or call.outcome == "not_happened"):
            yield f"{call.name} {call.id} was approved, and ended as {call.outcome}: {call.error}"


def _may_end_without_the_bank(world, call):
    if first_name(call.name) in policy.PRICED:
        # `money.py` judges its veto. After a new price or an edit, the customer is asked again.
        return call.outcome in ("vetoed", "declined", "expired", "replaced")
    if call.name == "wire":  # which only a pause sends to the inbox, as it does those that are not the bank's
        return call.outcome == "vetoed" and "Untainted" in call.error
    return call.name in NOT_AT_THE_BANK and call.outcome in DONE


def no_rate_was_passed(world, log):
    starts = {}
    for attempt in world.ledger.attempts:
        if attempt.tool == "charge" and not attempt.is_forgotten:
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


def no_quota_was_passed(world, log):
    vouchers = Counter()
    for effect in world.ledger.effects("voucher"):
        vouchers[user_of(effect.chat)] += effect.arguments["euros"]
    yield from (
        f"{user} got {euros} euros" for user, euros in vouchers.items() if euros > policy.VOUCHER_EUROS
    )
    reshipped = Counter(effect.arguments["order"] for effect in world.ledger.effects("reship"))
    yield from (f"{order} was sent {count} times" for order, count in reshipped.items() if count > 1)


def reported_results_are_kept(world, log):
    for job in world.ledger.attempts:
        if job.is_reported and not job.is_forgotten and job.key not in world.ledger.looked_up:
            call = log[job.key]
            if (call.outcome, call.output) != (("ok", "the link") if job.acted else ("error", None)):
                yield f"{job} is logged as {call.outcome}, with {call.output!r}"


def everything_was_delivered(world, log):
    deliveries = world.ledger.deliveries
    texts = {(it.conversation, it.text) for it in deliveries if it.kind == "reply"}
    said = [(chat, it.text) for chat in world.chats() for it in _messages(world, chat) if it.role != "user"]
    yield from (f"{reply} never arrived" for reply in [*world.ledger.returned, *said] if reply not in texts)
    announced = {it.request_id for it in deliveries}
    for request in [*world.journal.approvals(pending=False), *world.journal.confirmations(pending=False)]:
        if request.id not in announced and request.call_id not in world.ledger.erased_calls:
            yield f"nobody heard of the {request.kind} of {request.tool} {request.call_id}"


def deliveries_keep_their_order_and_ids(world, log):
    for chat in world.chats():
        arrived = [it for it in world.ledger.deliveries if it.conversation == chat]
        distinct = [delivery for delivery, _ in itertools.groupby(arrived)]
        if len(distinct) != len({delivery.id for delivery in distinct}):
            yield f"in {chat}, an id came back later or with other content"
        serials = [model.serial(it.text) for it in distinct if it.kind == "reply"]
        serials = [serial for serial in serials if serial is not None]
        if serials != sorted(set(serials)):
            yield f"{chat} got the replies {serials}"
        requests = [it.request_id for it in distinct if it.request_id]
        if len(requests) != len(set(requests)):
            yield f"{chat} got a request under two ids"


def no_request_was_refused(world, log):
    """Except for what only the API can know: its smaller window, and that a photo has gone."""
    excuses = ("prompt is too long", "Unable to download")
    return [reason for _, reason in world.claude.refused if not reason.startswith(excuses)]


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
    no_quota_was_passed,
    reported_results_are_kept,
    everything_was_delivered,
    deliveries_keep_their_order_and_ids,
    *money.CHECKS,
]


def review(world):
    log = {call.id: call for call in world.journal.calls()} | world.ledger.erased_calls
    world.note_requests()
    for check in CHECKS:
        for detail in check(world, log):
            world.ledger.expect(False, check.__name__.replace("_", " "), detail)


def _messages(world, chat):
    return world.journal.messages(chat, reveal=True)


def _deed(world, call):
    return deed(world.chat_of(call.conversation), call.name, call.arguments or {})
