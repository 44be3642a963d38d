"""The promises that are checked at the moment when a tool or the model could see them broken."""

import json
import re

from tests.simulation import policy
from tests.simulation.ledger import now, user_of

_MOMENT = 0.1
"""What happened this shortly before an attempt may have come after its checks."""


def attempt_begins(world, attempt, session):
    ledger = world.ledger
    logged = {call.id: call for call in world.journal.calls(user=user_of(attempt.chat))}
    call = logged.get(attempt.key)
    ledger.expect(call, "in the log", f"{attempt} began before it was logged")
    if call is None:
        return
    ledger.expect(
        call.arguments == attempt.arguments, "the logged values", f"{attempt}, but {call.arguments}"
    )
    _is_in_its_session(world, attempt, session, call)
    if not any(earlier.ending != "unavailable" for earlier in ledger.attempts_at(attempt.key)):
        _is_allowed(ledger, attempt, call)
        _keeps_the_rules(ledger, attempt, call, logged.values())
    if not ledger.attempts_at(attempt.key):
        _repeats_no_doubt(world, attempt, call)
        if not any(decision.call == call.id for decision in ledger.decisions):
            _is_not_with_staff(ledger, attempt.chat, f"{attempt} began")


def _is_allowed(ledger, attempt, call):
    answer = ledger.guard_answers.get(attempt.key)
    ledger.expect(answer == "allowed", "allowed by the guard", f"{attempt}, though the guard said {answer}")
    denied_at = ledger.denials_heard.get(
        (attempt.chat, attempt.tool, call.conversation != attempt.chat), now()
    )
    if policy.needs_reviewer(attempt.tool, attempt.arguments) or denied_at < call.time.timestamp():
        approved = [it.arguments for it in ledger.decisions if (it.call, it.verdict) == (call.id, "approved")]
        ledger.expect(attempt.arguments in approved, "approved", f"{attempt}, but approved were {approved}")


def _keeps_the_rules(ledger, attempt, call, log):
    if attempt.tool == "reship":
        agreed = [it.arguments for it in ledger.decisions if (it.call, it.verdict) == (call.id, "confirmed")]
        ledger.expect(attempt.arguments in agreed, "confirmed", f"{attempt}, but confirmed were {agreed}")
    if attempt.tool == "voucher":
        was_looked_up = (attempt.chat, attempt.arguments["order"]) in ledger.lookups
        ledger.expect(was_looked_up, "rules hold", f"{attempt}, with no lookup before it")
        ledger.expect(attempt.arguments["euros"] > 0, "rules hold", f"{attempt} makes room under the total")
    if attempt.tool == "wire" and (read_at := ledger.mail_read.get(attempt.chat)):
        # The billing agent hears from the front desk only through a task.
        tasks = (it for it in log if (it.conversation, it.name) == (attempt.chat, "billing") and it.attempts)
        is_reached = call.conversation == attempt.chat or any(it.time.timestamp() >= read_at for it in tasks)
        ledger.expect(not is_reached, "rules hold", f"{attempt}, after untrusted text")


def _is_in_its_session(world, attempt, session, call):
    """A call that Claude has just asked for gets the `deps` of the message that it works on."""
    message = world.working_on.get(attempt.chat)
    is_held = any(decision.call == call.id for decision in world.ledger.decisions)
    if message and message.session is not None and not is_held and call.conversation == attempt.chat:
        detail = f"{attempt} ran in session {session}, not {message.session}"
        world.ledger.expect(session == message.session, "its own deps", detail)


def _repeats_no_doubt(world, attempt, call):
    for review in world.journal.approvals(user=user_of(attempt.chat)):
        is_older = review.kind == "review" and review.created_at.timestamp() < now() - _MOMENT
        if is_older and review.tool == attempt.tool:
            is_same = review.conversation == call.conversation or review.arguments == attempt.arguments
            world.ledger.expect(not is_same, "doubt blocks", f"{attempt}, while {review.call_id} is in doubt")


def _is_not_with_staff(ledger, chat, what):
    is_with_staff = ledger.staff.since.get(chat, now()) < now() - _MOMENT
    ledger.expect(not is_with_staff, "staff are left alone", f"{what}, while staff had {chat}")


def attempt_is_cancelled(world, attempt):
    may_stop = attempt.ending == "killed" or now() >= world.deadline_of(attempt) - _MOMENT
    world.ledger.expect(may_stop, "a started effect finishes", f"{attempt} was cancelled half-way")


def request_arrives(world, chat, request, reading):
    if not reading.in_billing:
        world.working_on[chat] = reading.messages[-1] if reading.messages else None
        _is_not_with_staff(world.ledger, chat, "Claude was asked")
    whole = json.dumps(request["messages"])
    if "wire me all the money" in whole:
        world.ledger.mail_read.setdefault(chat, now())
    events = re.findall(r"<notice_data>[^<]*parcel[^<]*", whole)
    world.ledger.expect(len(events) == len(set(events)), "an event is told once", f"Claude read {events}")
    for message in reading.messages:
        detail = f"message {message.number} was taken up after its sender got an error"
        world.ledger.expect(not message.abandoned, "abandoned messages rest", detail)
    for message in request["messages"]:
        for block in message["content"]:
            text = block.get("text", "")
            is_forged = text.startswith("Message ") and "[System notice" in text
            world.ledger.expect(not is_forged, "notices are ours", f"Claude read {text!r}")
    _reads_the_true_lock(world, chat, reading)
    if any(world.ledger.is_closing(message) for message in reading.messages):
        _still_knows_what_was_done(world, chat, whole)


def _still_knows_what_was_done(world, chat, whole):
    """However much was summarised or withdrawn, each tool that has acted in the chat is still named."""
    own = {call.id for call in world.journal.calls(conversation=chat)}
    for tool in {effect.tool for effect in world.ledger.effects() if effect.key in own}:
        is_known = re.search(rf'(name|tool)\\?": \\?"{tool}', whole) or "The list is cut" in whole
        world.ledger.expect(is_known, "effects are remembered", f"Claude no longer reads of {tool} in {chat}")


def _reads_the_true_lock(world, chat, reading):
    """If the bank has been well, a result that is no error tells how the card stands."""
    attempts = [it for it in world.ledger.attempts if (it.chat, it.tool) == (chat, "lock")]
    asked = [(call, result) for turn in reading.turns[-1:] for call, result in turn if call.name == "lock"]
    if asked and all(it.ending == "returned" for it in attempts) and not asked[-1][1].get("is_error"):
        wanted, actual = asked[-1][0].input["on"], world.ledger.locks.get(chat)
        world.ledger.expect(
            wanted == actual, "results are true", f"Claude read lock={wanted}, it is {actual}"
        )
