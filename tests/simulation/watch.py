"""The promises that are checked at the moment when a tool or the model could see them broken."""

import itertools
import json
import re

from tests.simulation import policy
from tests.simulation.ledger import MOMENT, now, user_of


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
        if attempt.money:
            _has_its_price(world, attempt)
    if all(earlier.at < now() - policy.TIMEOUT for earlier in ledger.attempts_at(attempt.key)):
        _is_not_paused(ledger, attempt, call)
    if not ledger.attempts_at(attempt.key):
        _repeats_no_doubt(world, attempt, call)
        _is_no_twin(world, attempt, call, logged)
        if not any(decision.call == call.id for decision in ledger.decisions):
            _is_not_with_staff(ledger, attempt.chat, f"{attempt} began")


def _is_allowed(ledger, attempt, call):
    answer = ledger.guard_answers.get(attempt.key)
    ledger.expect(answer == "allowed", "allowed by the guard", f"{attempt}, though the guard said {answer}")
    denied_at = ledger.denials_heard.get(
        (attempt.chat, attempt.name, call.conversation != attempt.chat), now()
    )
    if policy.needs_reviewer(attempt.tool, attempt.arguments) or denied_at < call.time.timestamp():
        approved = [it.arguments for it in ledger.decisions if (it.call, it.verdict) == (call.id, "approved")]
        ledger.expect(attempt.arguments in approved, "approved", f"{attempt}, but approved were {approved}")


def _has_its_price(world, attempt):
    """It moves today's price, and all who had to agree have agreed to that."""
    ledger, gates = world.ledger, attempt.release.gates
    price = ledger.price_of(attempt.arguments["invoice"])
    is_new = ledger.prices_changed_at > now() - MOMENT - world.faults.longest_delay
    is_retry = any(it.at > now() - policy.TIMEOUT for it in ledger.attempts_at(attempt.key))
    ledger.expect(attempt.money == price or is_new or is_retry, "today's price", f"{attempt}, not {price}")
    decisions = [it for it in ledger.decisions if (it.call, it.arguments) == (attempt.key, attempt.arguments)]
    if "confirm" in gates:
        agreed = [it.money for it in decisions if it.verdict == "confirmed"]
        ledger.expect(attempt.money in agreed, "confirmed", f"{attempt}, but confirmed were {agreed}")
    signed = {
        it.by for it in decisions if it.verdict == "approved" and (it.money == attempt.money or it.is_edit)
    }
    ledger.expect(signed or "approval" not in gates, "approved", f"{attempt}, but nobody approved that")
    is_below = attempt.money.currency == "EUR" and attempt.money <= policy.SIGNED_ABOVE
    if "a signoff" in attempt.pools and not is_below:
        ledger.expect(len(signed & set(policy.SIGNERS)) >= 2, "signed off", f"{attempt}, signed by {signed}")


def _is_not_paused(ledger, attempt, call):
    agents = (None, attempt.agent, "billing" if call.conversation != attempt.chat else None)
    for (tool, agent), since in ledger.pauses.items():
        is_paused = tool in (None, attempt.name) and agent in agents and since < now() - MOMENT
        ledger.expect(not is_paused, "pauses hold", f"{attempt} began, though {tool or agent} is paused")


def _is_no_twin(world, attempt, call, logged):
    """The same call was not deferred, in any of the user's chats, when this one was asked for."""
    for job in world.ledger.attempts:
        is_deferred = job.key in logged and logged[job.key].outcome == "deferred"
        if is_deferred and job.at < call.time.timestamp() - policy.TIMEOUT / 2 and job.name == attempt.name:
            is_held = any(
                decision.call == call.id and decision.is_edit for decision in world.ledger.decisions
            )
            is_twin = job.arguments == attempt.arguments and not is_held
            world.ledger.expect(not is_twin, "twins wait", f"{attempt}, while {job} is under way")


def inbox_is_read(world, waiting):
    """No call has joined the inbox that was asked for while the same one was there."""
    edited = {it.call for it in world.ledger.decisions if it.is_edit}
    for first, second in itertools.permutations(waiting, 2):
        is_same = (first.user, first.tool, first.arguments) == (second.user, second.tool, second.arguments)
        if (
            is_same
            and first.kind == "approval"
            and first.tool not in (*policy.KEYED, *policy.NOT_AT_THE_BANK)
        ):
            [call] = (it for it in world.journal.calls(user=second.user) if it.id == second.call_id)
            is_later = call.time.timestamp() > first.created_at.timestamp() + MOMENT and call.id not in edited
            world.ledger.expect(not is_later, "twins wait", f"{second.summary} waits twice")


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
        is_older = review.kind == "review" and review.created_at.timestamp() < now() - MOMENT
        if is_older:
            is_in_family = (world.chat_of(review.conversation), review.tool) == (attempt.chat, attempt.name)
            can_be_known = review.agent == attempt.agent or review.tool == attempt.name
            is_same = is_in_family or (can_be_known and attempt.is_call_of(review))
            world.ledger.expect(not is_same, "doubt blocks", f"{attempt}, while {review.call_id} is in doubt")


def _is_not_with_staff(ledger, chat, what):
    is_with_staff = ledger.staff.since.get(chat, now()) < now() - MOMENT
    ledger.expect(not is_with_staff, "staff are left alone", f"{what}, while staff had {chat}")


def attempt_is_cancelled(world, attempt):
    may_stop = attempt.ending == "killed" or now() >= world.deadline_of(attempt) - MOMENT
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
    for tool in {effect.name for effect in world.ledger.effects() if effect.key in own}:
        is_known = re.search(rf'(name|tool)\\?": \\?"{tool}', whole) or "The list is cut" in whole
        world.ledger.expect(is_known, "effects are remembered", f"Claude no longer reads of {tool} in {chat}")


def _reads_the_true_lock(world, chat, reading):
    """If the bank has been well, a result that is no error, and does not wait, tells how the card stands."""
    attempts = [it for it in world.ledger.attempts if (it.chat, it.tool) == (chat, "lock")]
    asked = [(call, result) for turn in reading.turns[-1:] for call, result in turn if call.name == "lock"]
    is_told = asked and not asked[-1][1].get("is_error") and "pending_approval" not in asked[-1][1]["content"]
    if is_told and all(it.ending == "returned" for it in attempts):
        wanted, actual = asked[-1][0].input["on"], world.ledger.locks.get(chat)
        world.ledger.expect(
            wanted == actual, "results are true", f"Claude read lock={wanted}, it is {actual}"
        )
