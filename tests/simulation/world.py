"""One story's surroundings: two hosts that run the agent, the model, the journal and the ledger."""

import asyncio
import contextvars
import copy
import traceback
from collections import Counter
from dataclasses import dataclass, field

import sqlalchemy as sa

from tests.database import database_of
from tests.simulation import bank, model, policy, tools
from tests.simulation.faults import Faults
from tests.simulation.ledger import Ledger
from tests.simulation.machine import Process
from tests.simulation.receiver import receive
from toolrail import Agent, Journal, JournalError, Limits, ModelError, Price
from toolrail.journal.db.tables import conversations
from toolrail.testing import FakeClaude

PATIENCE = 3600
"""Virtual seconds after which an operation counts as hung."""


@dataclass
class Release:
    """What is deployed. A host takes it up when it next starts."""

    prompt: int = 0
    without: str | None = None
    versions: dict[str, int] = field(default_factory=dict)

    def of(self, all_tools):
        kept = [tool for tool in all_tools if tool.name != self.without]
        return [
            tool.replace(version=str(self.versions[tool.name])) if tool.name in self.versions else tool
            for tool in kept
        ]


class Host(Process):
    """A process with an agent of its own."""

    def __init__(self, agent, release):
        super().__init__()
        self.agent = agent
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
        self.release = Release()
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

    def host(self, number):
        """The host with that number, which is started if it is down."""
        if number not in self.hosts or not self.hosts[number].alive:
            self.hosts[number] = Host(self._new_agent(), copy.deepcopy(self.release))
            self._all_hosts.append(self.hosts[number])
        return self.hosts[number]

    def _new_agent(self):
        shared = {
            "model": policy.MODEL,
            "guards": [tools.within_what_was_paid],
            "prices": {policy.MODEL: Price(*policy.DOLLARS_PER_MILLION.values())},
            "approval_ttl": policy.APPROVAL_SECONDS,
        }
        billing = Agent("billing", tools=self.release.of(tools.BILLING), system=model.BILLING, **shared)
        agent = Agent(
            "bank",
            tools=self.release.of([*tools.FRONT_DESK, billing.as_tool("Handles billing.")]),
            system=f"You work at a bank. This is prompt {self.release.prompt}.",
            client=self._client,
            db=self.db,
            deps=bank.Deps(self),
            limits=Limits(usd=policy.USD_PER_RUN, user_usd_per_day=policy.USD_PER_DAY),
            compact=policy.COMPACT_AT,
            deliver=[self._receive],
            **shared,
        )
        self._agents.append(agent)
        return agent

    async def _receive(self, delivery):
        await receive(self, delivery)

    def with_session(self, agent, session):
        self._agents.append(agent.replace(deps=bank.Deps(self, session)))
        return self._agents[-1]

    def call(self, host, conversation, work):
        """Starts `work(agent)` on a host. Only a fault or a removed tool excuses an error."""
        host = self.host(host)

        async def caller():
            self.current_chat.set(self.chat_of(conversation))
            try:
                return await work(host.agent)
            except Exception as error:
                part = "api" if isinstance(error, ModelError) else "journal"
                is_excused = isinstance(error, ModelError | JournalError) and part in self.faults.struck
                is_excused |= host.release.without is not None and "no longer has" in str(error)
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
        query = sa.select(conversations.c.parent).where(conversations.c.id == conversation)
        return database_of(self.journal).read(lambda connection: connection.scalar(query))

    def deadline_of(self, attempt):
        """The earliest time at which the call of this attempt may have timed out."""
        return self.ledger.attempts_at(attempt.key)[0].at + policy.TIMEOUT

    async def aclose(self):
        for host in self._all_hosts:
            host.kill()
        while any(host.tasks for host in self._all_hosts):
            await asyncio.sleep(1)
        for agent in self._agents:
            await agent.aclose()
        self.journal.close()


def _describe(error):
    return "".join(traceback.format_exception(error, limit=-4))
