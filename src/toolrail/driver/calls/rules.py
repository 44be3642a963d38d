"""Holds a call to its rules, and claims its share of their quotas."""

from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.state import Call
from toolrail.driver.conversation import Conversation
from toolrail.journal.log import claims
from toolrail.privacy import scrubbing
from toolrail.rules.book import RuleBook
from toolrail.rules.quotas import Owners, Quota, Share
from toolrail.rules.rule import Facts, Objection, Otherwise, Rule
from toolrail.tools import Arguments, Tool

MAX_DETAIL = 500


class Broken(NamedTuple):
    """A rule that a call breaks."""

    rule: Rule
    advice: str
    detail: str
    figure: float | str
    """What a yes binds: how far the call goes if the rule measures that, and else `detail`."""


class Ruling:
    """What the rules say of one call: first the conditions, then the quotas."""

    def __init__(
        self, conversation: Conversation, book: RuleBook, call: Call, tool: Tool, arguments: Arguments
    ) -> None:
        self._scene, self._book, self._call, self._tool, self._arguments = (
            conversation,
            book,
            call,
            tool,
            arguments,
        )
        self._found: dict[Rule, Broken | None] = {}

    def broken(self, otherwise: Otherwise) -> list[Broken]:
        return [it for it in self._found.values() if it and it.rule.otherwise == otherwise]

    @property
    def counts(self) -> bool:
        """Whether the quotas are still to be asked."""
        return any(isinstance(rule, Quota) for rule in self._book.of(self._tool)) and not self.broken(
            "refuse"
        )

    async def test_conditions(self) -> None:
        """In order, up to the first refusal, since a later rule may take an earlier one for granted."""
        self._found.clear()
        for rule in self._book.of(self._tool):
            if not (isinstance(rule, Quota) or self.broken("refuse")):
                self._note(rule, await self._objection(rule))

    def count(self, connection: sa.Connection, *, claim: bool, without: Collection[str] = ()) -> None:
        """Asks the quotas. With `claim` the call takes its shares, unless it is refused."""
        shares = self._shares()
        if claim:
            claims.lock(connection, [share.key for share in shares.values()])
        for rule, share in shares.items():
            others = claims.of_others(connection, share.key, rule.window, self._call.id, without)
            self._note(rule, rule.excess(share, others))
        if claim and not self.broken("refuse"):
            amounts = {share.key: share.amount or Decimal(0) for share in shares.values()}
            claims.take(connection, self._call.id, amounts)

    def event(self) -> e.Judged:
        verdicts = [
            {"rule": rule.name, "result": rule.otherwise if it else "passed", "detail": it and it.detail}
            for rule, it in self._found.items()
        ]
        return e.Judged(self._call.id, verdicts)

    def _shares(self) -> dict[Quota, Share]:
        header = self._scene.header
        owners = Owners(header.account, header.top_id, header.agent)
        return {
            rule: rule.share(self._arguments.data, owners, self._book.pool(rule, self._tool))
            for rule in self._book.of(self._tool)
            if isinstance(rule, Quota)
        }

    async def _objection(self, rule: Rule) -> Objection | None:
        conversation = self._scene
        owner = conversation.setup.owner_of(rule)
        await conversation.prepare_deps(owner)
        facts = Facts(
            ctx=conversation.context(self._call, owner=owner),
            tool=self._tool,
            arguments=self._arguments,
            said_by_user=conversation.said_by_user,
            untrusted=conversation.untrusted(),
        )
        try:
            return await rule.objection(facts)
        except Exception as error:
            if rule.otherwise != "log":
                raise
            # A rule that is only being tried out must never stop a call.
            return Objection("", f"it raised {scrubbing.describe(self._scene.vault, error)}")

    def _note(self, rule: Rule, objection: Objection | None) -> None:
        self._found[rule] = None
        if objection:
            detail = scrubbing.scrub_within(self._scene.vault, objection.detail, MAX_DETAIL)
            figure = detail if objection.figure is None else float(objection.figure)
            self._found[rule] = Broken(rule, rule.message or objection.advice, detail, figure)
