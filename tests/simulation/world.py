"""One story's surroundings: two hosts that run the agent, the model, the journal and the ledger."""

import asyncio
import contextvars
import traceback
from collections import Counter
from dataclasses import replace

import sqlalchemy as sa

from tests.database import database_of
from tests.simulation import bank, model, policy, priced, tools
from tests.simulation.faults import Faults
from tests.simulation.ledger import Ledger
from tests.simulation.machine import Process
from tests.simulation.receiver import receive
from toolrail import Agent, Journal, JournalError, Limits, ModelError, Price
from toolrail.journal.db.tables import conversations
from toolrail.testing import FakeClaude

PATIENCE = 3600
"""Virtual seconds after which an operation counts as hung."""


class Host(Process):
    """A process with agents of its own."""

    def __init__(self, agents, release):
        super().__init__()
        self.agents = agents
        self.release = release
        self.callers = []
        """The tasks that have called the agent."""


class World:
    """Everything that an operation can act on."""

    def __init__(self, db):
        self.db = db
        self.journal = Journal(db, create=True)
        self.ledger = Ledger()
        self.faults = Faults()
        self.backup = None
        self.claude = FakeClaude(
            model.Model(self).reply, thinking=True, refuses=[model.OFFENCE], context=policy.CONTEXT
        )
        self.current_chat = contextvars.ContextVar("current_chat")
        self.working_on = {}
        """The message that the model last worked on, in each chat."""
        self.resuming = Counter()
        """How many callers are resuming each chat."""
        self.hosts = {}
        self._client = self.claude.client()
        self._all_hosts = []
        self._agents = []
        self._parents = {}

    @property
    def release(self):
        return self.ledger.releases[-1]

    def host(self, number):
        """The host with that number, which is started if it is down."""
        if number not in self.hosts or not self.hosts[number].alive:
            self.hosts[number] = Host(self._agents_of(self.release), self.release)
            self._all_hosts.append(self.hosts[number])
        return self.hosts[number]

    def new_agents(self):
        """For staff, who need every tool."""
        return self._agents_of(replace(self.release, without=None))

    def _agents_of(self, release):
        return {name: self._new_agent(name, release) for name in ["bank", "branch"][: 1 + release.branch]}

    def _new_agent(self, name, release):
        shared = {
            "model": policy.MODEL,
            "guards": [tools.within_what_was_paid],
            "prices": {policy.MODEL: Price(*policy.DOLLARS_PER_MILLION.values())},
            "approval_ttl": policy.APPROVAL_SECONDS,
        }
        with_prices, rules = priced.of(release, name)
        for_billing = [*tools.BILLING, *(with_prices if release.child else ())]
        billing = Agent("billing", tools=_as_in(release, for_billing), system=model.BILLING, **shared)
        agent = Agent(
            name,
            tools=_as_in(release, [*tools.FRONT_DESK, billing.as_tool("Handles billing."), *with_prices]),
            rules=rules,
            system=f"You work at a bank. This is prompt {release.prompt}.",
            client=self._client,
            db=self.db,
            limits=Limits(usd=policy.USD_PER_RUN, user_usd_per_day=policy.USD_PER_DAY),
            compact=policy.COMPACT_AT,
            deliver=[self._receive],
            **_deps(bank.Deps(self, release)),
            **shared,
        )
        self._agents.append(agent)
        return agent

    async def _receive(self, delivery):
        await receive(self, delivery)

    def with_session(self, agent, release, session):
        self._agents.append(agent.replace(**_deps(bank.Deps(self, release, session))))
        return self._agents[-1]

    def call(self, host, conversation, work, agent=None):
        """Starts `work(agent)` on a host. Only a fault or a removed tool excuses an error."""
        host = self.host(host)

        async def caller():
            self.current_chat.set(chat := self.chat_of(conversation))
            try:
                result = await work(host.agents[agent or host.release.agent_of(chat)])
                self.ledger.receipts += getattr(result, "receipts", ()) if host.alive else ()
                return result
            except Exception as error:
                part = "api" if isinstance(error, ModelError) else "journal"
                is_excused = isinstance(error, ModelError | JournalError) and part in self.faults.struck
                may_lack_a_tool = host.release.without is not None or self.release.renames
                is_excused |= bool(may_lack_a_tool) and "no longer has" in str(error)
                self.ledger.expect(is_excused or not host.alive, "no stray error", _describe(error))

        host.callers.append(host.start(caller()))
        return host.callers[-1]

    def callers(self):
        return [task for host in self._all_hosts for task in host.callers if not task.done()]

    async def wait_for(self, tasks):
        if tasks:
            _, hung = await asyncio.wait(tasks, timeout=PATIENCE)
            self.ledger.expect(not hung, "nothing hangs", f"{len(hung)} caller(s) still wait after an hour")

    def chats(self):
        return sorted({message.chat for message in self.ledger.messages})

    def chat_of(self, conversation):
        """The chat that a conversation is, or that it works for."""
        if not (conversation or "").startswith("sub_"):
            return conversation
        if conversation not in self._parents:
            query = sa.select(conversations.c.parent).where(conversations.c.id == conversation)
            self._parents[conversation] = database_of(self.journal).read(lambda it: it.scalar(query))
        return self._parents[conversation]

    def note_requests(self):
        """Before an erasure or a restore takes them away."""
        self.ledger.with_reviewers |= {it.call_id for it in self.journal.approvals(pending=False)}

    def deadline_of(self, attempt):
        """The earliest time at which the call of this attempt may have timed out."""
        return self.ledger.attempts_at(attempt.key)[0].at + policy.TIMEOUT

    async def kill_all(self):
        for host in self._all_hosts:
            host.kill()
        while any(host.tasks for host in self._all_hosts):
            await asyncio.sleep(1)

    async def aclose(self):
        await self.kill_all()
        for agent in self._agents:
            await agent.aclose()
        self.journal.close()


def _as_in(release, all_tools):
    def deployed(tool):
        changes = {"version": str(release.versions[tool.name])} if tool.name in release.versions else {}
        changes |= {"name": release.name_of(tool.name)} if tool.name in release.renames else {}
        return tool.replace(**changes) if changes else tool

    return [deployed(tool) for tool in all_tools if tool.name != release.without]


def _deps(deps):
    async def factory(ctx):
        return bank.transaction(deps)

    return {"deps_factory": factory} if deps.release.transaction else {"deps": deps}


def _describe(error):
    return "".join(traceback.format_exception(error, limit=-4))
