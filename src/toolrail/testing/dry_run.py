"""Tries an agent's rules on past calls, and says what each would have stopped. No tool runs."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from toolrail.agent import Agent
from toolrail.config.setup import Setup
from toolrail.core import fold
from toolrail.core.claims import Claim, Count
from toolrail.core.events import StoredQuote
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Header
from toolrail.core.vocabulary import Outcome
from toolrail.driver.conversation import Conversation
from toolrail.internals import settings_of, store_of
from toolrail.journal import Journal
from toolrail.journal.ledger.entries import Record, subject_of
from toolrail.journal.store import Store
from toolrail.money import Quote, from_stored
from toolrail.privacy import Redactor, scrubbing
from toolrail.privacy.restoring import restored
from toolrail.privacy.vault import Vault
from toolrail.rules import Check, Rule
from toolrail.rules.quotas import Quota
from toolrail.rules.rule import Facts, Objection, Otherwise
from toolrail.testing.recordings.format import Recording
from toolrail.tools import Context, Tool
from toolrail.tools.context import EarlierCall
from toolrail.views.results import call_record
from toolrail.views.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class Breach:
    """A past call that breaks a rule."""

    conversation: str
    """Its id, or the name of its recording."""
    call: str
    arguments: Any
    outcome: Outcome
    """What became of it at the time."""
    detail: str


@dataclass(kw_only=True)
class RuleReport:
    """One rule of one tool, and the calls that break it."""

    tool: str
    rule: str
    demand: str
    otherwise: Otherwise
    tried: int = 0
    breaches: list[Breach] = field(default_factory=list)


@dataclass(kw_only=True)
class DryRun:
    """All the rules in force, and what they were tried on."""

    rules: list[RuleReport]
    conversations: int = 0
    calls: int = 0
    unreadable: int = 0
    """The calls that were erased, that today's tools would not take, or that lack their tool's quote."""


class _PastCall(NamedTuple):
    """A call as the log has it, and what its conversation held when it was asked for."""

    id: str
    call: EarlierCall
    said: list[str]
    untrusted: set[str]
    quote: StoredQuote | None
    receipt: StoredQuote | None


class _Claim(NamedTuple):
    """What a call would have asked of its quotas."""

    time: float
    header: Header
    vault: Vault
    claim: Claim
    moved: Quote | None
    rules: list[tuple[Quota, Count | Objection | None, RuleReport]]
    breach: Breach


async def on_journal(agent: Agent, since: datetime | None = None) -> DryRun:
    """`Once` and `Total` count from `since`, as if they had been turned on then."""
    judge, store = await _judge_for(agent), store_of(agent)
    logged = await asyncio.to_thread(judge.ruled_calls, since)
    for conversation, number in logged.items():
        if (await asyncio.to_thread(agent.journal.conversation, conversation)).erased:
            judge.report.unreadable += number
            continue
        snapshot = await asyncio.to_thread(store.snapshot, conversation)
        if (snapshot.header.delegate or "") not in judge.setups:
            judge.report.unreadable += number
            continue
        replayed = judge.conversation(snapshot.header, snapshot.vault)
        await judge.read(replayed, await asyncio.to_thread(_logged_calls, replayed, snapshot), since)
    judge.count()
    return judge.report


async def on_recordings(agent: Agent, recordings: Mapping[str, Recording]) -> DryRun:
    """`Once` and `Total` count within each recording, since stand-ins mean nothing across them."""
    judge = await _judge_for(agent)
    for name, recording in recordings.items():
        header = Header(name, 0, agent.name, "", recording.user, salt="", epoch=0, seq=0, secrets=0)
        header = header._replace(data=json.dumps(recording.data))
        conversation = judge.conversation(header, Vault(Redactor(), header.salt))
        await judge.read(
            conversation, list(_recorded_calls(recording, judge.setups[""].catalogue.tools)), None
        )
        judge.count()
    return judge.report


def _logged_calls(conversation: Conversation, snapshot: Snapshot) -> list[_PastCall]:
    """Folds the events into the conversation, so that it says what it said at the time."""
    found: dict[str, _PastCall] = {}
    said: list[str] = []
    runs = 0
    for entry in snapshot.entries:
        fold.apply(conversation.state, entry)
        id = getattr(entry.event, "call", None)
        if id in snapshot.state.calls and id not in found:
            if runs != len(conversation.state.runs_by_message):
                runs, said = len(conversation.state.runs_by_message), list(conversation.said_by_user())
            record = call_record(conversation.header, ended := snapshot.state.calls[id])
            output = conversation.whole_output(record)
            call = EarlierCall(record.name, record.arguments, record.outcome, output, record.time)
            found[id] = _PastCall(id, call, said, conversation.untrusted(), ended.quote, ended.receipt)
    return [found[id] for id in snapshot.state.calls if id in found]


def _recorded_calls(recording: Recording, tools: Mapping[str, Tool]) -> Iterator[_PastCall]:
    said = [earlier.content for earlier in recording.history if earlier.role == "user"]
    edits = {it.call: it.arguments for turn in recording.turns for it in turn.decisions if it.arguments}
    for turn in recording.turns:
        said = [*said, turn.message] if turn.message else said
        for call in turn.calls:
            arguments = edits.get(call.id, call.arguments)
            with contextlib.suppress(Exception):  # a journal holds arguments as they were validated
                arguments = tools[call.tool].validate(arguments).data
            quoted = recording.quote_of(call) or call.quote
            quote, receipt = (it.model_dump() if it else None for it in (quoted, call.receipt or quoted))
            then = EarlierCall(call.tool, arguments, call.outcome, call.result)
            yield _PastCall(str(call.id), then, said, set(), quote, receipt)


async def _judge_for(agent: Agent) -> "_Judge":
    setup = Setup(settings_of(agent))
    await setup.refresh()
    return _Judge(agent, dict(setup.family()))


class _Judge:
    """Asks the conditions one conversation at a time, and then the quotas in the order of time."""

    def __init__(self, agent: Agent, setups: Mapping[str, Setup]) -> None:
        self._agent, self.setups = agent, setups
        self._reports = {
            (path, tool, rule): RuleReport(
                tool=f"{path}/{tool.name}".lstrip("/"),
                rule=rule.name,
                demand=rule.demand,
                otherwise=rule.otherwise,
            )
            for path, setup in setups.items()
            for tool in setup.catalogue.routable
            for rule in setup.rules.of(tool)
        }
        self.report = DryRun(rules=list(self._reports.values()))
        self._claims: list[_Claim] = []

    def ruled_calls(self, since: datetime | None) -> dict[str, int]:
        """How many calls of tools with rules each conversation has."""
        found: dict[str, int] = defaultdict(int)
        for name in {tool.name for _, tool, _ in self._reports}:
            for call in self._agent.journal.iter_calls(agents=[self._agent.name], tool=name, since=since):
                found[call.conversation] += _met_the_rules(call.outcome)
        return dict(sorted(found.items()))

    def conversation(self, header: Header, vault: Vault) -> Conversation:
        return Conversation(self.setups[""], store_of(self._agent), Snapshot(header, vault))

    async def read(self, conversation: Conversation, calls: list[_PastCall], since: datetime | None) -> None:
        self.report.conversations += 1
        book = self.setups[conversation.header.delegate or ""].rules
        earlier: list[EarlierCall] = []
        untrusted: set[str] = set()
        async with conversation.leaving_deps():
            for past in calls:
                call, tool = past.call, conversation.catalogue.tools.get(past.call.name)
                is_recent = since is None or call.time is None or call.time >= since
                if tool and book.of(tool) and is_recent and _met_the_rules(call.outcome):
                    await self._try(
                        conversation, tool, past._replace(untrusted=past.untrusted | untrusted), earlier
                    )
                arguments, output = conversation.vault.reveal([call.arguments, call.output])
                earlier.append(replace(call, arguments=arguments, stored_output=output))
                if tool and tool.untrusted and STAGES[call.outcome].tried:
                    untrusted.add(tool.name)

    def count(self) -> None:
        """Asks the quotas about the calls that were read since the last count."""
        scratch = Store(Journal(":memory:", create=True))
        for at, header, vault, claim, moved, rules, breach in sorted(self._claims, key=lambda it: it.time):
            used = {it.rule: it.used for it in scratch.look(header, vault, claim, now=at).excesses}
            is_refused = False
            for rule, asked, report in rules:
                if isinstance(asked, Count):
                    asked = rule.excess(asked, used[rule.name]) if rule.name in used else None
                is_refused |= _note(report, asked, breach)
            if STAGES[breach.outcome].counts and not is_refused:
                subject = subject_of(header, claim.call, claim.tool, claim.arguments)
                scratch.record([Record(subject, vault, at, moved, counts=claim.counts)])
        self._claims = []

    async def _try(
        self, conversation: Conversation, tool: Tool, past: _PastCall, earlier: list[EarlierCall]
    ) -> None:
        call, header = past.call, conversation.header
        book = self.setups[header.delegate or ""].rules
        if tool.quote and not past.quote:  # its quote refused it, or it is from before the tool had one
            self.report.unreadable += call.outcome != "vetoed"
            return
        try:
            arguments = restored(conversation.vault, call.arguments, tool.validate)
        except Exception:  # also from the application's validators
            self.report.unreadable += 1
            return
        self.report.calls += 1
        quote = from_stored(past.quote, conversation.vault.reveal)
        facts = Facts(
            ctx=Context(),
            tool=tool,
            arguments=arguments,
            said_by_user=lambda: past.said,
            untrusted=past.untrusted,
            quote=quote if tool.quote else None,
            now=call.time or datetime.now(UTC),
        )
        breach = Breach(
            conversation=header.id, call=past.id, arguments=call.arguments, outcome=call.outcome, detail=""
        )
        quotas = []
        for rule in book.of(tool):
            report = self._reports[header.delegate or "", tool, rule]
            if isinstance(rule, Quota):
                quotas.append((rule, rule.count(facts, conversation.pools.of[rule.origin]), report))
                continue
            owner = conversation.setup.owner_of(rule)
            if isinstance(rule, Check):  # no other rule can need them
                await conversation.prepare_deps(owner)
            facts = replace(
                facts, ctx=replace(conversation.context(owner=owner), calls=tuple(earlier), quote=quote)
            )
            if _note(report, await _objection(rule, facts, conversation.vault), breach):
                return
        counts = tuple(asked for _, asked, _ in quotas if isinstance(asked, Count))
        claim = Claim(
            past.id, tool.name, call.arguments, (), conversation.pools.deployment, True, True, counts
        )
        self._claims.append(
            _Claim(
                facts.now.timestamp(),
                header,
                conversation.vault,
                claim,
                from_stored(past.receipt),
                quotas,
                breach,
            )
        )


def _note(report: RuleReport, objection: Objection | None, breach: Breach) -> bool:
    """Counts a verdict, and returns whether it is a refusal."""
    report.tried += 1
    if objection:
        report.breaches.append(replace(breach, detail=objection.detail))
    return objection is not None and report.otherwise == "refuse"


def _met_the_rules(outcome: Outcome) -> bool:
    """Whether a call came as far on the guarded path as rules do. A repeat or an invalid one did not."""
    stage = STAGES[outcome]
    return stage.tried or stage.gated or stage.acted != "no" or outcome in ("vetoed", "not_happened")


async def _objection(rule: Rule, facts: Facts, vault: Vault) -> Objection | None:
    try:
        objection = await rule.objection(facts)
    except Exception as error:
        return Objection("", f"it raised {scrubbing.describe(vault, error)}")
    return objection and objection._replace(detail=scrubbing.scrub(vault, objection.detail))
