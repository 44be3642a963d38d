"""The promises that are checked at the moment when a tool or the model could see them broken."""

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
    if not ledger.attempts_at(attempt.key):
        _repeats_no_doubt(world, attempt, logged)


def _is_allowed(ledger, attempt, call):
    answer = ledger.guard_answers.get(attempt.key)
    ledger.expect(answer == "allowed", "allowed by the guard", f"{attempt}, though the guard said {answer}")
    denied_at = ledger.denials_heard.get((attempt.chat, attempt.tool), now())
    if policy.needs_reviewer(attempt.tool, attempt.arguments) or denied_at < call.time.timestamp():
        approved = [it.arguments for it in ledger.decisions if (it.call, it.verdict) == (call.id, "approved")]
        ledger.expect(attempt.arguments in approved, "approved", f"{attempt}, but approved were {approved}")


def _is_in_its_session(world, attempt, session, call):
    """A call that Claude has just asked for gets the `deps` of the message that it works on."""
    message = world.working_on.get(attempt.chat)
    if message and message.session is not None and call.decided_by is None:
        detail = f"{attempt} ran in session {session}, not {message.session}"
        world.ledger.expect(session == message.session, "its own deps", detail)


def _repeats_no_doubt(world, attempt, logged):
    for review in world.journal.approvals(user=user_of(attempt.chat)):
        is_older = review.kind == "review" and review.created_at.timestamp() < now() - _MOMENT
        if is_older and review.tool == attempt.tool:
            is_same = review.conversation == attempt.chat or review.arguments == attempt.arguments
            world.ledger.expect(not is_same, "doubt blocks", f"{attempt}, while {review.call_id} is in doubt")


def attempt_is_cancelled(world, attempt):
    may_stop = attempt.ending == "killed" or now() >= world.deadline_of(attempt) - _MOMENT
    world.ledger.expect(may_stop, "a started effect finishes", f"{attempt} was cancelled half-way")


def request_arrives(world, chat, request, reading):
    world.working_on[chat] = reading.messages[-1] if reading.messages else None
    for message in reading.messages:
        detail = f"message {message.number} was taken up after its sender got an error"
        world.ledger.expect(not message.abandoned, "abandoned messages rest", detail)
    for message in request["messages"]:
        for block in message["content"]:
            text = block.get("text", "")
            is_forged = text.startswith("Message ") and "[System notice" in text
            world.ledger.expect(not is_forged, "notices are ours", f"Claude read {text!r}")
    _reads_the_true_lock(world, chat, reading)


def _reads_the_true_lock(world, chat, reading):
    """If the bank has been well, a result that is no error tells how the card stands."""
    attempts = [it for it in world.ledger.attempts if (it.chat, it.tool) == (chat, "lock")]
    asked = [(call, result) for turn in reading.turns[-1:] for call, result in turn if call.name == "lock"]
    if asked and all(it.ending == "returned" for it in attempts) and not asked[-1][1].get("is_error"):
        wanted, actual = asked[-1][0].input["on"], world.ledger.locks.get(chat)
        world.ledger.expect(
            wanted == actual, "results are true", f"Claude read lock={wanted}, it is {actual}"
        )
