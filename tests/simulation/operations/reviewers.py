"""What reviewers do."""

import contextlib

from tests.simulation import policy, watch
from tests.simulation.ledger import Decision, deed
from tests.simulation.operations.choices import HOSTS, WHICH, an_invoice, pick
from tests.simulation.steps import operation
from toolrail import ConflictError, NotFoundError, SetupError
from toolrail.journal.log.children import child_id


def a_reviewer(chance):
    return chance.choice(["omar", "lea", *policy.SIGNERS]) if chance.priced else "omar"


@operation(5, which=WHICH, host=HOSTS, by=a_reviewer)
def approve(world, which=0, host=0, by="omar"):
    return _decide(world, pick(inbox(world, "approval"), which), host, "approved", by=by)


@operation(2, which=WHICH, host=HOSTS)
def deny(world, which=0, host=0):
    return _decide(world, pick(inbox(world, "approval"), which), host, "denied")


@operation(2, which=WHICH, host=HOSTS, euros=[150, 40, 400, 900], invoice=an_invoice, by=a_reviewer)
def edit(world, which=0, host=0, euros=150, invoice="1042", by="omar"):
    """A reviewer approves a refund with another amount, or a priced call with another invoice."""
    changes = {"euros": euros, "invoice": invoice}
    editable = [it for it in inbox(world, "approval") if it.tool == "refund" or it.quote]
    if approval := pick(editable, which):
        edited = {name: changes.get(name, value) for name, value in approval.arguments.items()}
        return _decide(world, approval, host, "approved", edited, by)
    return None


@operation(1, which=WHICH, host=HOSTS, verdict=["approved", "denied"])
def decide_again(world, which=0, host=0, verdict="approved"):
    """A reviewer with an old page open decides what may have been decided."""
    approvals = [it for it in world.journal.approvals(pending=False) if it.kind == "approval"]
    approvals = [it for it in approvals if it.call_id not in world.ledger.erased_calls]
    return _decide(world, pick(approvals, which), host, verdict)


def inbox(world, kind):
    found = [it for it in world.journal.approvals(reveal=True) if it.kind == kind]
    watch.inbox_is_read(world, found)
    return found


def _decide(world, approval, host, verdict, edited=None, by="omar"):
    if approval is None:
        return None
    ledger = world.ledger
    arguments = edited or approval.arguments
    decision = Decision(approval.id, approval.call_id, verdict, arguments, approval.quote, by, bool(edited))
    ledger.decisions.append(decision)
    if edited:
        ledger.occasions[deed(world.chat_of(approval.conversation), approval.tool, edited)].add(approval.id)

    async def work(agent):
        try:
            if verdict == "denied":
                result = await agent.deny(approval.id, by=by)
            else:
                result = await agent.approve(approval.id, by=by, arguments=edited)
        except ConflictError:
            ledger.decisions.remove(decision)
        except (SetupError, NotFoundError):  # the edit is refused, or its tool is gone
            if not edited:
                raise
            ledger.decisions.remove(decision)
        else:
            is_vetoed = edited and policy.is_overpaid(approval.tool, edited)
            ledger.expect(not is_vetoed, "edits are checked", f"the edit to {edited} was accepted")
            return result
        return None

    return world.call(host, approval.conversation, work)


@operation(3, which=WHICH, host=HOSTS)
def resolve(world, which=0, host=0):
    """A reviewer looks a call up at the bank, once it is no longer under way there, and tells the truth."""
    review = pick(inbox(world, "review"), which)
    if review is None or any(attempt.ending is None for attempt in world.ledger.attempts):
        return None
    happened = world.ledger.has_acted(review.call_id) or _billing_has_the_task(world, review)
    world.ledger.looked_up.add(review.call_id)

    async def work(agent):
        with contextlib.suppress(ConflictError):
            return await agent.resolve(review.call_id, happened=happened, by="omar")

    return world.call(host, review.conversation, work)


def _billing_has_the_task(world, review):
    """The bank knows nothing of a call to an agent, so the reviewer looks into that agent's conversation."""
    try:
        said = world.journal.messages(child_id(review.conversation, review.tool))
    except NotFoundError:
        return False
    return any(message.id == review.call_id for message in said)
