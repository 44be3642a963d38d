"""Holds a call to its rules: the conditions here, and the quotas with what the ledger finds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from toolrail.config.delegates import delegate_of
from toolrail.core import events as e
from toolrail.core.claims import Claim, Count, Excess
from toolrail.core.state import Call
from toolrail.driver.conversation import Conversation
from toolrail.money import Quote
from toolrail.privacy import scrubbing
from toolrail.rules.quotas import Quota
from toolrail.rules.rule import Facts, Objection, Otherwise, Rule
from toolrail.tools import Arguments, Tool

MAX_DETAIL = 500


class Broken(NamedTuple):
    """A rule that a call breaks."""

    rule: Rule
    otherwise: Otherwise
    advice: str
    detail: str
    figure: float | str
    """What a yes binds: how far the call goes if the rule measures that, and else `detail`."""
    signoff: dict[str, Any] | None


class Ruling:
    """What the rules say of one call."""

    def __init__(self, conversation: Conversation, call: Call, tool: Tool, arguments: Arguments) -> None:
        self._conversation, self._call, self._tool, self._arguments = conversation, call, tool, arguments
        self._found: dict[Rule, Broken | None] = {}
        self._counts: dict[Quota, Count] = {}

    def broken(self, otherwise: Otherwise) -> list[Broken]:
        return [it for it in self._found.values() if it and it.otherwise == otherwise]

    async def test(self, *, has_its_share: bool = False) -> None:
        """The conditions come first, and only up to a refusal, since one may take another for granted."""
        self._found.clear()
        self._counts.clear()
        rules = self._conversation.rules.of(self._tool)
        for rule in rules:
            if not (isinstance(rule, Quota) or self.broken("refuse")):
                self._note(rule, await self._objection(rule))
        if has_its_share or self.broken("refuse"):
            return
        for rule in rules:
            if isinstance(rule, Quota):
                asked = rule.count(self._facts(rule), self._conversation.pools.of[rule.origin])
                if isinstance(asked, Count):
                    self._counts[rule] = asked
                self._note(rule, None if isinstance(asked, Count) else asked)

    def claim(self, redacted: Any) -> Claim:
        """The call and its quotas' questions, for the ledger."""
        conversation, tool = self._conversation, self._tool
        return Claim(
            *(self._call.id, tool.name, redacted),
            agents=tuple(setup.settings.name for setup in conversation.setup.lineage),
            deployment=conversation.pools.deployment,
            acts=tool.effect != "read" and not delegate_of(tool),
            enters=bool(self._counts),
            counts=tuple(self._counts.values()),
        )

    def hear(self, excesses: Sequence[Excess]) -> None:
        """Takes the ledger's answer, in place of any earlier one."""
        by_rule = {it.rule: it for it in excesses}
        for rule, count in self._counts.items():
            excess = by_rule.get(rule.name)
            self._note(rule, excess and rule.excess(count, excess.used))
            # If only a call that may have failed is in the way, a person can find that out.
            is_uncertain = excess and excess.used - excess.uncertain <= count.room
            if is_uncertain and rule.otherwise != "log" and (broken := self._found[rule]):
                detail = f"{broken.detail}, counting a call that reported a failure and may have acted"
                self._found[rule] = broken._replace(otherwise="approval", detail=detail)

    def events(self) -> list[e.Judged]:
        verdicts = [
            {"rule": rule.name, "result": it.otherwise if it else "passed", "detail": it and it.detail}
            for rule, it in self._found.items()
        ]
        return [e.Judged(self._call.id, verdicts)] if verdicts else []

    def _facts(self, rule: Rule) -> Facts:
        conversation, tool = self._conversation, self._tool
        ctx = conversation.context(self._call, owner=conversation.setup.owner_of(rule))
        # An agent moves no money itself, and its own calls are held to the same rules.
        quote = Quote(tool.name) if delegate_of(tool) else None
        return Facts(
            ctx=ctx,
            tool=tool,
            arguments=self._arguments,
            said_by_user=conversation.said_by_user,
            untrusted=conversation.untrusted(),
            quote=ctx.quote if tool.quote else quote,
        )

    async def _objection(self, rule: Rule) -> Objection | None:
        await self._conversation.prepare_deps(self._conversation.setup.owner_of(rule))
        try:
            return await rule.objection(self._facts(rule))
        except Exception as error:
            if rule.otherwise != "log":
                raise
            # A rule that is only being tried out must never stop a call.
            return Objection("", f"it raised {scrubbing.describe(self._conversation.vault, error)}")

    def _note(self, rule: Rule, objection: Objection | None) -> None:
        self._found[rule] = None
        if objection:
            detail = scrubbing.scrub_within(self._conversation.vault, objection.detail, MAX_DETAIL)
            figure = detail if objection.figure is None else float(objection.figure)
            advice = rule.message or objection.advice
            self._found[rule] = Broken(rule, rule.otherwise, advice, detail, figure, objection.signoff)
