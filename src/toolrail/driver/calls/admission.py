"""The guarded path up to the ledger. `CHECKS` lists its steps in order, and `claims.py` has the rest."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from toolrail.config.delegates import delegate_of
from toolrail.core import events as e
from toolrail.core import prompts, repeats
from toolrail.core.state import Call
from toolrail.core.vocabulary import Gate, Outcome
from toolrail.driver.calls import arguments, gates, guards, quotes, rereads
from toolrail.driver.calls.arguments import Checked, Permit
from toolrail.driver.calls.rules import Ruling
from toolrail.driver.conversation import Reads
from toolrail.driver.driver import Driver
from toolrail.errors import JournalError, ToolError, TransientError
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import has_placeholder
from toolrail.tools import RESULT_LIMIT, Tool, unknown_tool
from toolrail.tools.execution import ask
from toolrail.tools.options import Question

T = TypeVar("T")


class NotYet:
    """The call must wait for the outcome of those that are about to start."""


Stop = e.CallFinished | e.ApprovalRequested | e.Postponed | NotYet
"""Why a call does not start now."""


@dataclass
class Candidate:
    """A call on its way through the checks. `batch` holds the calls that would start together with it."""

    driver: Driver
    call: Call
    tool: Tool
    batch: list["Candidate"]
    checked: Checked = field(init=False)
    """Set by `_is_valid`."""
    key: str | None = None
    """The key of the earlier call that this one runs again."""
    quote: e.StoredQuote | None = None
    ruling: Ruling = field(init=False)
    """Set by `_rules_allow`."""
    asks: set[Gate] = field(default_factory=set)
    """The gates at which its tool's own `confirm` and `approval` stop it."""

    @property
    def permit(self) -> Permit:
        return Permit(self.call, self.tool, self.checked, self.key, self.quote)

    @property
    def is_new(self) -> bool:
        """False for a call that was approved or started before, and comes through again."""
        return self.call.outcome == "queued"

    def refuse(self, outcome: Outcome, text: str, error: str | None = None) -> e.CallFinished:
        return replace(_refusal(self.driver, self.call, outcome, text, error), quote=self.quote)

    def broken_rule(self) -> e.CallFinished | None:
        if not (refusals := self.ruling.broken("refuse")):
            return None
        refusal = self.refuse("vetoed", prompts.broke_rule(refusals[0].advice), gates.causes(refusals))
        return replace(refusal, arguments=self.checked.redacted)

    async def on_todays_facts(self, check: Callable[[], Awaitable[T]]) -> T:
        log: list[e.Reread] = []
        try:
            return await rereads.on_todays_facts(self.driver, self.call, check, log)
        finally:
            self.driver.add(*log)


async def admit(driver: Driver, call: Call, batch: list[Candidate]) -> Candidate | Stop:
    """Runs a call through every check. It goes on to its claim unless one stops it, or raises."""
    tool = driver.catalogue.tools.get(call.tool)
    has_waited = call.stage.waits_for == "turn"
    if tool is None and has_waited:  # another process may have it, as during a deployment
        return gates.after_obstacle(driver, call, f"This agent has no tool {call.tool} just now.")
    if tool is None:
        return _refusal(driver, call, "unknown_tool", unknown_tool(call.tool, driver.catalogue.tools))
    candidate = Candidate(driver, call, tool, batch)
    if has_waited:
        driver.reads[call] = Reads()
    try:
        for step in CHECKS:
            if stop := await step(candidate):
                return stop
    except JournalError:
        raise
    except Exception as error:  # in a validator, a quote, a guard or a predicate
        return _after_error(candidate, error)
    return candidate


def _after_error(it: Candidate, error: Exception) -> Stop:
    """A veto is final. Anything else may pass, so it does not use up an approval."""
    vault, is_waiting = it.driver.vault, it.call.stage.waits_for == "turn"
    if isinstance(error, ToolError) and not (is_waiting and isinstance(error, TransientError)):
        return it.refuse("vetoed", str(error).strip() or prompts.GUARD_VETO)
    scrubbing.log_failure(vault, f"A check on {it.tool.name} ({it.call.id}) raised.", error)
    if is_waiting:
        return gates.after_obstacle(it.driver, it.call, f"A check failed: {scrubbing.describe(vault, error)}")
    return it.refuse("error", prompts.crashed(it.tool.name), scrubbing.describe(vault, error))


async def _is_offered(it: Candidate) -> Stop | None:
    route, search = it.driver.state.route, it.driver.catalogue.search
    if it.is_new and search and route and it.tool.name not in route.tools:
        return it.refuse("not_offered", prompts.not_offered(it.tool.name, search.name))
    return None


async def _is_alone_if_need_be(it: Candidate) -> Stop | None:
    """The API is asked for one call at a time, but a gateway or another model may give more."""
    is_later = it.call in it.call.run.turn[1:]
    if it.is_new and is_later and it.tool.effect != "read" and not it.driver.settings.parallel_calls:
        return it.refuse("not_run", prompts.ONE_AT_A_TIME)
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
        if it.is_new:
            return it.refuse("blocked", prompts.blocked(it.tool.name))
        return gates.after_obstacle(
            it.driver, it.call, "An earlier call of this tool has an unknown outcome."
        )
    return None


async def _is_valid(it: Candidate) -> Stop | None:
    try:
        it.checked = arguments.of_call(it.driver, it.tool, it.call)
    except ToolError as error:
        return it.refuse("invalid_arguments", str(error).strip() or prompts.GUARD_VETO)
    return None


async def _is_quoted(it: Candidate) -> None:
    """A call that may have acted keeps the quote that it was started with."""
    if it.call.may_have_acted:
        it.quote = it.call.quote
    else:
        it.quote = await it.on_todays_facts(
            partial(quotes.make, it.driver, it.call, it.tool, it.checked.arguments)
        )


async def _guards_allow(it: Candidate) -> None:
    await it.on_todays_facts(partial(guards.consult, it.driver, it.call, it.tool, it.checked.arguments))


async def _is_unchanged(it: Candidate) -> None:
    if it.call.may_have_acted and it.checked.digest != it.call.digests[-1]:
        raise ToolError("Its arguments no longer validate to what it was started with.")


async def _is_no_repeat(it: Candidate) -> Stop | None:
    if not it.is_new or (it.tool.effect == "read" and not _may_wait(it)):
        return None
    if any(other.tool is it.tool for other in it.batch):
        return NotYet()  # it may be a repeat, or have to have the last word, as in lock(on), lock(off)
    earlier = repeats.twin(it.driver.state, it.call, it.checked.digest) or _twin_by_another_name(it)
    if earlier is None:
        it.key = repeats.key_of_failed_repeat(it.call, it.checked.digest)
        return None
    if earlier.stage.is_done and it.batch:
        return NotYet()  # what is about to start may undo it
    if repeats.may_be_undone(earlier, it.call):
        if it.tool.effect == "idempotent" and not delegate_of(it.tool):  # an agent would do it all again
            it.key = earlier.key
            return None
        if it.tool.repeatable:
            return None
    return repeats.duplicate(earlier, it.call, it.checked.redacted)


def _twin_by_another_name(it: Candidate) -> Call | None:
    """A run can outlast a deployment, and a tool that is gone since may be this one, as in the ledger."""
    for earlier in it.call.run.by_digest.values() if it.tool.effect != "read" else ():
        is_gone = (
            earlier.is_effect and earlier.stage.is_done and earlier.tool not in it.driver.catalogue.tools
        )
        if is_gone and arguments.is_twin(
            it.tool, it.driver.vault.reveal(earlier.arguments), it.checked.arguments
        ):
            return earlier
    return None


def _may_wait(it: Candidate) -> bool:
    rules = it.driver.rules.of(it.tool)
    asks = any(rule.otherwise in ("approval", "confirm") for rule in rules)
    return bool(asks or it.tool.approval or it.tool.confirm)


async def _is_in_budget(it: Candidate) -> Stop | None:
    call, tool = it.call, it.tool
    limit = tool.max_calls or it.driver.settings.limits.calls_per_tool
    about_to_start = sum(other.tool is tool and other.call.outcome == "queued" for other in it.batch)
    if it.is_new and call.run.charged[tool.name] + about_to_start >= limit:
        text = prompts.budget_exceeded(tool.name, limit)
        return e.CallFinished(call.id, "budget_exceeded", text, arguments=it.checked.redacted)
    return None


async def _rules_allow(it: Candidate) -> Stop | None:
    driver, call = it.driver, it.call
    it.ruling = Ruling(driver, call, it.tool, it.checked.arguments)
    if call.may_have_acted or not driver.rules.of(it.tool):
        return None
    if it.batch:
        return NotYet()  # what is about to start may be what a rule asks for
    await it.on_todays_facts(partial(it.ruling.test, has_its_share=bool(it.key or call.first_key)))
    if refusal := it.broken_rule():
        driver.add(*it.ruling.events())
    return refusal


async def _asks_its_tool(it: Candidate) -> None:
    """Whether the customer must confirm, and if not, whether a reviewer must approve."""
    options: dict[Gate, bool | Question] = {"confirmation": it.tool.confirm, "approval": it.tool.approval}
    for gate, option in options.items():
        if not (it.call.may_have_acted or it.asks or gate in it.call.agreed) and await _applies(option, it):
            it.asks.add(gate)


async def _applies(option: bool | Question, it: Candidate) -> bool:
    """Whether a person must be asked. A function that gives no answer has not said that nobody need be."""
    if isinstance(option, bool):
        return option

    async def answer() -> object:
        ctx = it.driver.context(it.call)
        return await ask(option, ctx, it.checked.arguments.values, seconds=it.tool.timeout)

    given = await it.on_todays_facts(answer)
    return given is None or bool(given)


CHECKS: tuple[Callable[[Candidate], Awaitable[Stop | None]], ...] = (
    _is_offered,
    _is_alone_if_need_be,
    _may_be_restored,
    _is_not_blocked,
    _is_valid,
    _is_no_repeat,
    _is_quoted,
    _guards_allow,
    _is_unchanged,
    _is_in_budget,
    _rules_allow,
    _asks_its_tool,
)


def _refusal(
    driver: Driver, call: Call, outcome: Outcome, text: str, error: str | None = None
) -> e.CallFinished:
    text = scrubbing.scrub_within(driver.vault, text, RESULT_LIMIT)
    if call.may_have_acted:  # it was cut short by a crash, and may not be tried again
        cause = f"It was interrupted, and running it again was refused: {error or text}"
        return e.CallFinished(call.id, "unknown", prompts.unknown(call.tool, "was interrupted"), error=cause)
    return e.CallFinished(call.id, outcome, text, error=error)
