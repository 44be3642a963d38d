"""The guarded path up to a call's start: offered, restored, valid, allowed, in budget, approved."""

import hashlib
import inspect
import json
import time
from functools import partial
from typing import Any, NamedTuple

from toolrail.core import events as e
from toolrail.core import repeats, words
from toolrail.core.state import Call
from toolrail.core.vocabulary import Outcome
from toolrail.errors import ToolError
from toolrail.journal.codec import new_id
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.vault import Vault, has_placeholder
from toolrail.runtime import vaults
from toolrail.runtime.conversation import Conversation
from toolrail.runtime.settings import Guard, ProposedCall
from toolrail.tools import RESULT_LIMIT, Arguments, Context, Tool, cap, unknown_tool
from toolrail.tools.execution import Attempt


class Checked(NamedTuple):
    arguments: Arguments
    redacted: Any
    digest: str


class Permit(NamedTuple):
    """A call that only its rate limit can still stop."""

    call: Call
    tool: Tool
    checked: Checked


def check(tool: Tool, raw: Any, vault: Vault, salt: str) -> Checked:
    with collect_marked() as marked:
        arguments = vaults.restored(vault, raw, tool.validate)
    canonical = json.dumps([salt, tool.name, arguments.data], sort_keys=True)
    digest = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    return Checked(arguments, vaults.scrub_arguments(vault, arguments.data, marked), digest)


def context(conversation: Conversation, call: Call, **more: Any) -> Context:
    """A call's id is minted once and stored before anything runs, which makes it the idempotency key."""
    user, deps = conversation.session.header.user, conversation.settings.deps
    return Context(user=user, conversation=conversation.id, idempotency_key=call.id, deps=deps, **more)


async def admit(
    conversation: Conversation, call: Call, batch: list[Permit]
) -> Permit | e.CallFinished | e.ApprovalRequested | None:
    """None if it is the same as a call in `batch`, and so must wait for that one's outcome."""
    refuse = partial(_refusal, conversation, call)
    tool = conversation.catalogue.tools.get(call.tool)
    if tool is None:
        return refuse("unknown_tool", unknown_tool(call.tool, conversation.catalogue.tools))
    if refusal := _turned_away(conversation, call, tool):
        return refuse(*refusal)
    outcome: Outcome = "invalid_arguments"
    try:
        checked = _validate(conversation, call, tool)
        outcome = "vetoed"
        for guard in conversation.settings.guards:
            await _ask(guard, context(conversation, call), Permit(call, tool, checked))
        return _decide(conversation, Permit(call, tool, checked), batch)
    except ToolError as error:
        return refuse(outcome, str(error).strip() or words.GUARD_VETO)
    except Exception as error:  # in a validator, a guard, a predicate or a summary: fail closed
        vaults.log_failure(conversation.vault, f"A check on {tool.name} ({call.id}) raised.", error)
        return refuse("error", words.crashed(tool.name), vaults.describe(conversation.vault, error))


def _refusal(
    conversation: Conversation, call: Call, outcome: Outcome, text: str, error: str | None = None
) -> e.CallFinished:
    text = cap(vaults.scrub(conversation.vault, text), RESULT_LIMIT)
    if call.may_have_acted:  # it was cut short by a crash, and may not be tried again
        cause = f"It was interrupted, and running it again was refused: {error or text}"
        return e.CallFinished(call.id, "unknown", words.unknown(call.tool, "was interrupted"), error=cause)
    return e.CallFinished(call.id, outcome, text, error=error)


def _turned_away(conversation: Conversation, call: Call, tool: Tool) -> tuple[Outcome, str] | None:
    state, search = conversation.state, conversation.catalogue.search
    if call.outcome == "queued":
        if search and state.route and tool.name not in state.route.tools:
            return "not_offered", words.not_offered(tool.name, search.name)
        if call.input is None:
            return "invalid_arguments", words.MALFORMED
    if not tool.real_values and has_placeholder(call.arguments if call.edited else call.input):
        return "invalid_arguments", words.BARRED
    if call.outcome != "running" and repeats.is_blocked(state, tool.name):
        return "blocked", words.blocked(tool.name)
    return None


def _validate(conversation: Conversation, call: Call, tool: Tool) -> Checked:
    """A call that was approved or started before must get the very same arguments now.

    Claude's input usually gives them again. Where it does not, as with "tomorrow" or a generated default,
    the validated ones that were stored may.
    """
    attempt = partial(check, tool, vault=conversation.vault, salt=conversation.session.header.salt)
    if call.outcome == "queued":
        return attempt(call.input)
    fresh = attempt(call.decision.input if call.decision and call.edited else call.input)
    if fresh.digest != call.digests[-1]:
        try:
            stored = attempt(call.arguments)
        except ToolError:
            return fresh
        return stored if stored.digest == call.digests[-1] else fresh
    return fresh


async def _ask(guard: Guard, ctx: Context, permit: Permit) -> None:
    call, tool, checked = permit
    proposed = ProposedCall(call.id, tool.name, tool.effect, dict(checked.arguments.values))
    attempt = Attempt(partial(guard, ctx, proposed), is_async=inspect.iscoroutinefunction(guard))
    try:
        await attempt.wait(tool.timeout)
    finally:
        attempt.abandon()
    answer, error = attempt.result or (None, TimeoutError(f"a guard took more than {tool.timeout:g} s"))
    if error is not None:
        raise error if isinstance(error, Exception) else RuntimeError(f"a guard raised {error!r}")
    if answer is False:
        raise ToolError(words.GUARD_VETO)


def _decide(
    conversation: Conversation, permit: Permit, batch: list[Permit]
) -> Permit | e.CallFinished | e.ApprovalRequested | None:
    call, tool, (arguments, redacted, digest) = permit
    if call.outcome != "queued":
        unchanged = digest == call.digests[-1]
        if call.may_have_acted:
            if not unchanged:
                raise ToolError("Its arguments no longer validate to what it was started with.")
            return permit
        if call.approval and not (unchanged and call.approval.fingerprint == tool.fingerprint):
            return _gate(conversation, permit)
        return permit

    if tool.effect != "read" or tool.approval:
        if any(other.checked.digest == digest for other in batch):
            return None
        if answer := repeats.repeat(conversation.state, call, digest, redacted):
            return answer
    limit = tool.max_calls or conversation.settings.limits.calls_per_tool
    used = call.run.charged[tool.name] + sum(p.tool is tool and p.call.outcome == "queued" for p in batch)
    if used >= limit:
        return e.CallFinished(
            call.id, "budget_exceeded", words.budget_exceeded(tool.name, limit), arguments=redacted
        )
    return (
        _gate(conversation, permit) if tool.needs_approval(context(conversation, call), arguments) else permit
    )


def _gate(conversation: Conversation, permit: Permit) -> e.ApprovalRequested:
    call, tool, (arguments, redacted, digest) = permit
    id, summary = new_id("apr"), cap(vaults.scrub(conversation.vault, tool.summarise(arguments)), 2_000)
    expires_at = time.time() + conversation.settings.approval_seconds
    text = words.pending(id, summary)
    return e.ApprovalRequested(call.id, id, redacted, digest, tool.fingerprint, summary, expires_at, text)
