"""The end of the guarded path: each call starts, waits or is refused, on what the ledger finds.

`DECISIONS` lists the steps in order. They run none of the application's code, and may run more than once for
a call; `core/claims.py` says why.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from toolrail.config.delegates import delegate_of
from toolrail.core import events as e
from toolrail.core import prompts, repeats
from toolrail.core.claims import Claim, Findings, Other
from toolrail.core.lifecycle import STAGES
from toolrail.core.vocabulary import Outcome
from toolrail.driver.calls import arguments, gates, recovery
from toolrail.driver.calls.admission import Candidate
from toolrail.driver.driver import Driver
from toolrail.errors import AccessError, NotFoundError

_OTHERS_TURN = 0.02  # seconds, for other writers to get the lock


@dataclass
class Claimant:
    """A candidate, with what is known so far of the things in its way."""

    candidate: Candidate
    admitted_as: Outcome
    findings: Findings = field(default_factory=Findings)
    others: list[Other] = field(default_factory=list)
    """Those of the findings' that are the same call, or that block it."""
    has_looked: bool = False

    @property
    def replaces(self) -> list[str]:
        """The open confirmations in its own conversation that its own would take the place of."""
        it = self.candidate
        earlier = repeats.replaced_by(it.driver.state, it.call) if it.is_new else []
        asked = (call.approval.approval for call in earlier if call.approval)
        return [id for id in asked if id not in self.findings.answered]


async def settle(driver: Driver, batch: Sequence[Candidate]) -> None:
    """Records for each that it starts, that it waits, or that it is refused."""
    claimants = [Claimant(it, it.call.outcome) for it in batch]
    while claimants:
        claims = [(claimant, claim) for claimant in claimants if (claim := _decide(claimant))]
        found = await driver.claim([claim for _, claim in claims]) if claims else []
        claimants = []
        for (claimant, claim), findings in zip(claims, found, strict=True):
            if findings != claim.assumed:
                await _learn(claimant, findings)
                claimants.append(claimant)
                continue
            if claim.replaces:
                await driver.read_mail()
            await _replace_twins(claimant)


def _decide(claimant: Claimant) -> Claim | None:
    """A refusal takes nothing, so it is recorded without a claim."""
    it = claimant.candidate
    call, tool = it.call, it.tool
    if call.outcome != claimant.admitted_as:  # mail that was read meanwhile has ended it
        return None
    move = next(filter(None, (step(claimant) for step in DECISIONS)))
    events = (*it.ruling.events(), move)
    if isinstance(move, e.CallFinished):
        it.driver.add(*events)
        return None
    claim = it.ruling.claim(it.checked.redacted)._replace(assumed=claimant.findings, events=events)
    if call.may_have_acted:  # it has its entry, and only a pause keeps it from being tried again
        return claim
    is_confirmation = move.outcome == "pending_confirmation"
    return claim._replace(
        enters=claim.enters or tool.effect != "read" or bool(tool.rate) or move.outcome != "running",
        rate=(tool.rate.count, tool.rate.seconds) if tool.rate and call.outcome != "running" else None,
        twins_of=it.checked.arguments.identity if claim.acts else None,
        running_too=not claimant.has_looked,
        has_family=bool(it.driver.header.top or it.driver.state.children),
        asked_at=call.run.asked_at,
        replaces=(*claimant.replaces, *claimant.findings.answered) if is_confirmation else (),
    )


async def _learn(claimant: Claimant, findings: Findings) -> None:
    if findings.is_behind:
        await asyncio.sleep(_OTHERS_TURN)
        return
    it = claimant.candidate
    claimant.others = [other for other in findings.others if await _concerns(it, other)]
    # Running calls come and go. They matter only once their driver is gone, which one look has told.
    lasting = tuple(other for other in findings.others if not STAGES[other.outcome].is_in_hand)
    claimant.findings, claimant.has_looked = findings._replace(others=lasting), True
    it.ruling.hear(findings.excesses)


async def _concerns(it: Candidate, other: Other) -> bool:
    stage, locks = STAGES[other.outcome], it.driver.host.locks
    if other.is_family and stage.is_in_doubt and other.tool == it.tool.name:
        return True
    if not arguments.is_twin(it.tool, other.arguments, it.checked.arguments):
        return False
    if not stage.is_in_hand or time.time() > (other.started_at or 0) + it.tool.timeout:
        return True
    return locks.die_with_process and not await locks.is_taken(other.conversation)


async def _replace_twins(claimant: Claimant) -> None:
    """The user has asked again in another conversation, so the older confirmation is closed."""
    store = claimant.candidate.driver.store
    for other in claimant.others:
        if other.outcome == "pending_confirmation":
            with contextlib.suppress(AccessError, NotFoundError):  # erased meanwhile
                await store.run(
                    partial(store.replace_confirmations, elsewhere=True), other.conversation, [other.call]
                )


def _is_not_in_doubt(claimant: Claimant) -> e.Move | None:
    it = claimant.candidate
    for other in claimant.others:
        if STAGES[other.outcome].is_in_doubt or STAGES[other.outcome].is_in_hand:
            if it.is_new:
                return it.refuse("blocked", prompts.blocked(it.tool.name))
            if other.is_family:
                return gates.after_obstacle(
                    it.driver, it.call, "An earlier call of this tool has an unknown outcome."
                )
            cause = f"The same call may have happened in conversation {other.conversation}. Check that first."
            return gates.back_to_inbox(it.driver, it.call, cause)
    return None


def _is_no_twin(claimant: Claimant) -> e.Move | None:
    it = claimant.candidate
    for other in claimant.others if it.is_new and not it.key else ():
        stage = STAGES[other.outcome]
        # Only the user can ask again. Two chats that hear of it would replace each other's for ever.
        is_replaced = stage.waits_for == "confirmation" and not other.is_family and it.call.run.users_message
        may_be_undone = not other.is_last and (it.tool.repeatable or it.tool.effect == "idempotent")
        if may_be_undone and it.tool.effect == "idempotent":
            it.key = other.call
        elif stage.stands and not (is_replaced or may_be_undone):
            text = prompts.under_way(other.outcome, is_done=stage.is_done)
            return e.CallFinished(
                it.call.id,
                "duplicate",
                text,
                is_error=False,
                arguments=it.checked.redacted,
                same_as=other.call,
                under_way=not stage.is_done,
            )
    return None


def _is_within_quotas(claimant: Claimant) -> e.Move | None:
    return claimant.candidate.broken_rule()


def _is_confirmed(claimant: Claimant) -> e.Move | None:
    it = claimant.candidate
    broken = it.ruling.broken("confirm")
    is_needed = broken or "confirmation" in (*it.asks, *it.call.agreed)
    if it.call.may_have_acted or not is_needed or gates.has_agreement(it.permit, "confirmation", broken):
        return None
    return gates.at_gate(it.driver, it.permit, "confirmation", broken, replaced=claimant.replaces)


def _is_approved(claimant: Claimant) -> e.Move | None:
    it = claimant.candidate
    broken = it.ruling.broken("approval")
    if it.call.may_have_acted or gates.has_agreement(it.permit, "approval", broken):
        return None
    cause = None if broken else _cause_for_review(claimant)
    if not (broken or cause or "approval" in it.asks):
        return None
    asked = gates.at_gate(it.driver, it.permit, "approval", broken)
    causes = ["Its quote has changed since it was approved." if asked.earlier_quote else cause, asked.cause]
    return replace(asked, cause=" ".join(filter(None, causes)) or None)


def _cause_for_review(claimant: Claimant) -> str | None:
    """Why a reviewer must decide, though no rule says so."""
    it = claimant.candidate
    if it.call.is_approved:
        return "The tool or its arguments have changed since it was approved."
    if any(other.outcome == "error" for other in claimant.others):
        return (
            "The same call has reported a failure before, and may have acted all the same. Check that first."
        )
    if it.tool.name in it.driver.state.gated and "approval" not in it.asks:
        return "An earlier call of this tool was denied, changed or left to expire."
    return claimant.findings.pause


def _is_not_paused(claimant: Claimant) -> e.Move | None:
    it, pause = claimant.candidate, claimant.findings.pause
    if pause is None:
        return None
    if it.call.may_have_acted:
        return it.refuse("vetoed", pause)
    return e.Postponed(it.call.id, time.time() + gates.PAUSED_SECONDS, pause, paused=True)


def _is_within_rate(claimant: Claimant) -> e.Move | None:
    it, free_at = claimant.candidate, claimant.findings.free_at
    if free_at is None:
        return None
    if it.call.stage.waits_for == "turn":
        return e.Postponed(it.call.id, free_at, outcome=it.call.outcome)
    text = prompts.rate_limited(it.tool.name, str(it.tool.rate), max(free_at - time.time(), 0.001))
    return e.CallFinished(it.call.id, "rate_limited", text, arguments=it.checked.redacted)


def _starts(claimant: Claimant) -> e.Move:
    call, tool, checked, key, quote = claimant.candidate.permit
    return e.CallStarted(
        *(call.id, checked.redacted, checked.digest, tool.effect),
        deadline=round(time.time() + tool.timeout, 3),
        locked=claimant.candidate.driver.host.locks.die_with_process,
        process=None if tool.effect == "read" else recovery.this_process(),
        rated=tool.rate is not None,
        key=key,
        untrusted=tool.untrusted,
        quote=quote,
        delegates=bool(delegate_of(tool)),
    )


DECISIONS: tuple[Callable[[Claimant], e.Move | None], ...] = (
    _is_not_in_doubt,
    _is_no_twin,
    _is_within_quotas,
    _is_confirmed,
    _is_approved,
    _is_not_paused,
    _is_within_rate,
    _starts,
)
