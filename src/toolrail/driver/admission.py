"""The guarded path up to a call's start. `CHECKS` lists its steps in order."""

import hashlib
import inspect
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from toolrail.config.settings import Guard, ProposedCall
from toolrail.core import events as e
from toolrail.core import prompts, repeats
from toolrail.core.state import Call
from toolrail.core.vocabulary import Outcome
from toolrail.driver.driver import Driver
from toolrail.errors import ToolError
from toolrail.journal.codec import new_id
from toolrail.privacy import scrubbing
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.vault import Vault, has_placeholder
from toolrail.tools import RESULT_LIMIT, Arguments, Context, Tool, cap, unknown_tool
from toolrail.tools.execution import Attempt


class Checked(NamedTuple):
    """Valid arguments: with real values, as the log shows them, and as a hash."""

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
        arguments = scrubbing.restored(vault, raw, tool.validate)
    canonical = json.dumps([salt, tool.name, arguments.data], sort_keys=True)
    digest = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    return Checked(arguments, scrubbing.scrub_arguments(vault, arguments.data, marked), digest)


def context(driver: Driver, call: Call, **more: Any) -> Context:
    """A call's id is minted once and stored before anything runs, which makes it the idempotency key."""
    user, deps = driver.writer.header.user, driver.settings.deps
    return Context(user=user, conversation=driver.conversation, idempotency_key=call.id, deps=deps, **more)


class NotYet:
    """The call is the same as one that is about to start, and must wait for that one's outcome."""


Stop = e.CallFinished | e.ApprovalRequested | NotYet
"""Why a call does not start now."""


@dataclass
class Candidate:
    """A call on its way through the checks. `batch` holds the calls that would start together with it."""

    driver: Driver
    call: Call
    tool: Tool
    batch: list[Permit]
    checked: Checked = field(init=False)
    """Set by `_is_valid`."""

    @property
    def is_new(self) -> bool:
        """False for a call that was approved or started before, and comes through again."""
        return self.call.outcome == "queued"

    def refuse(self, outcome: Outcome, text: str, error: str | None = None) -> e.CallFinished:
        return _refusal(self.driver, self.call, outcome, text, error)


async def admit(driver: Driver, call: Call, batch: list[Permit]) -> Permit | Stop:
    """Runs a call through every check, and says whether it may start. A check that raises stops it."""
    tool = driver.catalogue.tools.get(call.tool)
    if tool is None:
        return _refusal(driver, call, "unknown_tool", unknown_tool(call.tool, driver.catalogue.tools))
    candidate = Candidate(driver, call, tool, batch)
    try:
        for step in CHECKS:
            if stop := await step(candidate):
                return stop
    except ToolError as error:
        return candidate.refuse("vetoed", str(error).strip() or prompts.GUARD_VETO)
    except Exception as error:  # in a validator, a guard, a predicate or a summary
        scrubbing.log_failure(driver.vault, f"A check on {tool.name} ({call.id}) raised.", error)
        return candidate.refuse("error", prompts.crashed(tool.name), scrubbing.describe(driver.vault, error))
    return Permit(call, tool, candidate.checked)


async def _is_offered(it: Candidate) -> Stop | None:
    route, search = it.driver.state.route, it.driver.catalogue.search
    if it.is_new and search and route and it.tool.name not in route.tools:
        return it.refuse("not_offered", prompts.not_offered(it.tool.name, search.name))
    return None


async def _may_be_restored(it: Candidate) -> Stop | None:
    call = it.call
    if it.is_new and call.input is None:
        return it.refuse("invalid_arguments", prompts.MALFORMED)
    if not it.tool.real_values and has_placeholder(call.arguments if call.edited else call.input):
        return it.refuse("invalid_arguments", prompts.BARRED)
    return None


async def _is_not_blocked(it: Candidate) -> Stop | None:
    if it.call.stage.is_yet_to_start and repeats.is_blocked(it.driver.state, it.tool.name):
        return it.refuse("blocked", prompts.blocked(it.tool.name))
    return None


async def _is_valid(it: Candidate) -> Stop | None:
    try:
        it.checked = _validate(it.driver, it.call, it.tool)
    except ToolError as error:
        return it.refuse("invalid_arguments", str(error).strip() or prompts.GUARD_VETO)
    return None


async def _guards_allow(it: Candidate) -> None:
    for guard in it.driver.settings.guards:
        proposed = ProposedCall(it.call.id, it.tool.name, it.tool.effect, dict(it.checked.arguments.values))
        if await _ask(guard, context(it.driver, it.call), proposed, it.tool.timeout) is False:
            raise ToolError(prompts.GUARD_VETO)


async def _is_unchanged(it: Candidate) -> Stop | None:
    """An approval or a start binds the tool and its arguments."""
    call = it.call
    if it.is_new:
        return None
    same_arguments = it.checked.digest == call.digests[-1]
    if call.may_have_acted:
        if not same_arguments:
            raise ToolError("Its arguments no longer validate to what it was started with.")
    elif call.approval and not (same_arguments and call.approval.fingerprint == it.tool.fingerprint):
        return _ask_reviewer(it)
    return None


async def _is_no_repeat(it: Candidate) -> Stop | None:
    if not it.is_new or (it.tool.effect == "read" and not it.tool.approval):
        return None
    if any(other.checked.digest == it.checked.digest for other in it.batch):
        return NotYet()
    return repeats.repeat(it.driver.state, it.call, it.checked.digest, it.checked.redacted)


async def _is_in_budget(it: Candidate) -> Stop | None:
    call, tool = it.call, it.tool
    limit = tool.max_calls or it.driver.settings.limits.calls_per_tool
    about_to_start = sum(other.tool is tool and other.call.outcome == "queued" for other in it.batch)
    if it.is_new and call.run.charged[tool.name] + about_to_start >= limit:
        text = prompts.budget_exceeded(tool.name, limit)
        return e.CallFinished(call.id, "budget_exceeded", text, arguments=it.checked.redacted)
    return None


async def _needs_no_approval(it: Candidate) -> Stop | None:
    if it.is_new and it.tool.needs_approval(context(it.driver, it.call), it.checked.arguments):
        return _ask_reviewer(it)
    return None


CHECKS: tuple[Callable[[Candidate], Awaitable[Stop | None]], ...] = (
    _is_offered,
    _may_be_restored,
    _is_not_blocked,
    _is_valid,
    _guards_allow,
    _is_unchanged,
    _is_no_repeat,
    _is_in_budget,
    _needs_no_approval,
)


def _refusal(
    driver: Driver, call: Call, outcome: Outcome, text: str, error: str | None = None
) -> e.CallFinished:
    text = cap(scrubbing.scrub(driver.vault, text), RESULT_LIMIT)
    if call.may_have_acted:  # it was cut short by a crash, and may not be tried again
        cause = f"It was interrupted, and running it again was refused: {error or text}"
        return e.CallFinished(call.id, "unknown", prompts.unknown(call.tool, "was interrupted"), error=cause)
    return e.CallFinished(call.id, outcome, text, error=error)


def _validate(driver: Driver, call: Call, tool: Tool) -> Checked:
    """Validates a call's arguments. One that was approved or started before must get the same ones now.

    Claude's input usually gives them again. Where it does not, as with "tomorrow" or a generated default,
    the validated ones that were stored may.
    """
    attempt = partial(check, tool, vault=driver.vault, salt=driver.writer.header.salt)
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


async def _ask(guard: Guard, ctx: Context, proposed: ProposedCall, seconds: float) -> object:
    attempt = Attempt(partial(guard, ctx, proposed), is_async=inspect.iscoroutinefunction(guard))
    try:
        await attempt.wait(seconds)
    finally:
        attempt.abandon()
    answer, error = attempt.result or (None, TimeoutError(f"a guard took more than {seconds:g} s"))
    if error is not None:
        raise error if isinstance(error, Exception) else RuntimeError(f"a guard raised {error!r}")
    return answer


def _ask_reviewer(it: Candidate) -> e.ApprovalRequested:
    driver, tool, (arguments, redacted, digest) = it.driver, it.tool, it.checked
    id, summary = new_id("apr"), cap(scrubbing.scrub(driver.vault, tool.summarise(arguments)), 2_000)
    expires_at = time.time() + driver.settings.approval_seconds
    text = prompts.pending(id, summary)
    return e.ApprovalRequested(it.call.id, id, redacted, digest, tool.fingerprint, summary, expires_at, text)
