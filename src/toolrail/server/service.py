"""The agents being served, and their runs, which outlive the requests that began them."""

import asyncio
import contextlib
import copy
import hashlib
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from toolrail.agent import Agent
from toolrail.core.state import Header
from toolrail.errors import NotFoundError, SetupError
from toolrail.internals import host, store_of
from toolrail.journal.log.decisions import ReviewerDecision, UserDecision
from toolrail.journal.store import Store
from toolrail.logs import log_without_text
from toolrail.records import Approval, Result
from toolrail.runtime import intake
from toolrail.runtime.intake import Content, Incoming
from toolrail.server.bodies import UPLOADS_AT_ONCE
from toolrail.server.feed import Feed
from toolrail.server.in_process import Dispatch, InProcess
from toolrail.server.problems import Problem, callers_input, problem_of
from toolrail.server.standings import Standings
from toolrail.server.tokens import Tokens
from toolrail.views.messages import messages

if TYPE_CHECKING:  # authlib takes a while to load
    from toolrail.server.oidc import Provider

FINISHED_FEEDS = 200
FINISHED_SECONDS = 60
"""So many feeds are kept for so long after their end, for a client that lost the last events."""

RUNS_PER_CONVERSATION = 10
RUNS_PER_USER = 20
"""So many messages may be unanswered at once. One sender must not use up `max_runs`, which all share."""


@dataclass(frozen=True)
class Options:
    """The settings of `create_app`."""

    max_body: int
    max_runs: int
    chat_as: str | None
    temporal: str | None
    temporal_namespace: str | None
    banner: str | None = None
    samples: tuple[str, ...] = ()
    oidc: "Provider | None" = None


class Key(NamedTuple):
    """Names a run in progress. Only the same user, with the same content, attaches to it."""

    agent: Agent
    conversation: str
    user: str | None
    message: str | None = None
    content: bytes | None = None
    approval: tuple[str, str, int] | None = None
    """Its id, its state and how many have signed: a later reviewer must not get an earlier one's result."""
    call: str | None = None


class Service:
    """The agents being served, and the runs in progress. A request gets a `view` of it."""

    def __init__(self, agents: Sequence[Agent], tokens: Tokens, options: Options) -> None:
        self.agents = {agent.name: agent for agent in agents}
        if not agents or len(self.agents) < len(agents):
            raise SetupError("The service needs at least one agent, and each needs a name of its own.")
        if options.max_body < 1 or options.max_runs < 1:
            raise SetupError("`max_body` and `max_runs` must be at least 1.")
        self.tokens, self.options = tokens, options
        self.whole = self
        """The service with all its agents, for what belongs to no token. Only it is started and stopped."""
        self.is_limited = False
        """Whether a view's token names its agents. It may then do nothing that covers all agents."""
        self.uploads = asyncio.Semaphore(UPLOADS_AT_ONCE)
        self.standings = Standings(options.max_body)
        self.stopping = False
        self._dispatch: Dispatch | None = None
        self._switch = asyncio.Lock()
        self._running: dict[Key, tuple[Feed, asyncio.Task[None]]] = {}
        self._finished: OrderedDict[Key, Feed] = OrderedDict()

    @property
    def has_started(self) -> bool:
        return self._dispatch is not None

    def view(self) -> "Service":
        """The same service for one request. It shares the runs, and has no agents until `admit`."""
        view = copy.copy(self)
        view.agents, view.is_limited = {}, True
        return view

    def admit(self, names: Collection[str] | None) -> None:
        """Lets a view see these agents, or with None all of them."""
        served = self.whole.agents
        self.agents = {name: agent for name, agent in served.items() if names is None or name in names}
        self.is_limited = names is not None
        if not self.agents:
            raise Problem(
                "forbidden", f"None of this token's agents is served here: {', '.join(names or ())}."
            )

    async def start(self) -> None:
        """Does nothing if it has started."""
        async with self._switch:
            if self._dispatch is None:
                for agent in self.agents.values():
                    await host(agent).open()
                self._dispatch = await self._connect()

    async def stop(self) -> None:
        """Lets running writes finish. Whatever else is unfinished stays due in the journal."""
        self.stopping = True
        async with self._switch:
            if self._dispatch is None:
                return
            runtimes = [host(agent) for agent in self.agents.values()]
            await asyncio.gather(*(runtime.shutdown.drain() for runtime in runtimes))
            tasks = [task for _, task in self._running.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._dispatch.aclose()
            self._dispatch = None
            for runtime in runtimes:
                await runtime.aclose()

    def agent(self, name: str | None) -> Agent:
        names = ", ".join(self.agents)
        if name is None and len(self.agents) > 1:
            raise Problem("invalid_request", f"Say which `agent` is meant: {names}.")
        if name is not None and name not in self.agents:
            raise Problem("not_found", f"There is no agent {name[:200]!r} here. The agents are: {names}.")
        return self.agents[name or next(iter(self.agents))]

    def some_agents(self, name: str | None) -> list[Agent]:
        """All of them, unless one is named."""
        return [self.agent(name)] if name else list(self.agents.values())

    async def send(
        self,
        agent: Agent,
        text: Content,
        *,
        streamed: bool,
        last_event_id: str | None = None,
        within: Header | None = None,
        **options: Any,
    ) -> Feed:
        """Starts the message's run, or joins it if this is a repeat.

        With `within`, it is for that very conversation, and starts no other if that has been erased.
        """
        runtime = host(agent)
        await runtime.catalogue()  # an MCP server that cannot start is not the caller's mistake
        with callers_input():
            message = await runtime.message(text, **options)
        if within:
            message = replace(message, sender=message.sender._replace(number=within.number))
        return await self._receive(agent, message, streamed, last_event_id)

    async def send_again(self, agent: Agent, conversation: str, message_id: str, *, user: str | None) -> Feed:
        """Repeats a user's stored message. Its run goes on if it was paused, and starts anew if given up."""
        snapshot = await host(agent).snapshot(conversation)
        return await self._receive(agent, intake.repeat_of(snapshot, message_id, user), True, None)

    async def notify(self, agent: Agent, conversation: str, data: Any, message_id: str | None) -> Feed:
        """Starts the run in which Claude hears of an outside event, or joins it if this is a repeat."""
        await host(agent).catalogue()
        with callers_input():
            event = intake.outside_event(conversation, data, message_id)
        return await self._receive(agent, event, streamed=False, last_event_id=None)

    async def complete(self, agent: Agent, call: str, result: Any, error: str | None) -> Feed | None:
        """Stores a deferred call's result, and starts its report. None if the tool has not returned yet."""
        self._check_open()
        await host(agent).catalogue()
        with callers_input():
            conversation = await host(agent).complete(call, result, error)
        if conversation is None:
            return None
        key = Key(agent, conversation, None, call=call)
        return self._join(key, lambda dispatch, feed: dispatch.carry_out(agent, conversation, call, None))

    async def decide(
        self,
        id: str,
        decision: ReviewerDecision,
        *,
        by: str,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Feed:
        """Stores the decision, and starts to carry it out."""
        agent, _ = await self.approval(id)
        self._check_open()
        with callers_input():
            approval = await host(agent).decide(id, decision, by=by, reason=reason, arguments=arguments)
        return self._carry_out(agent, approval, streamed=False)

    async def answer(self, id: str, decision: UserDecision, *, user: str | None) -> Feed:
        """Stores a user's answer to a confirmation, and starts to carry it out."""
        agent, _ = await self._find(Store.confirmation, id, "confirmation")
        self._check_open()
        with callers_input():
            answered = await host(agent).answer(id, decision, user=user)
        return self._carry_out(agent, answered, streamed=True)

    async def take_over(
        self, agent: Agent, conversation: str, *, by: str, reason: str | None = None, instead_of: str | None
    ) -> None:
        step = partial(host(agent).take_over, by=by, reason=reason, instead_of=instead_of)
        await self._from_staff(agent, conversation, step)

    async def say(
        self, agent: Agent, conversation: str, text: str, *, by: str, message_id: str | None = None
    ) -> None:
        await self._from_staff(
            agent, conversation, partial(host(agent).say, text=text, by=by, message_id=message_id)
        )

    async def hand_back(self, agent: Agent, conversation: str, *, by: str) -> None:
        await self._from_staff(agent, conversation, partial(host(agent).hand_back, by=by))

    async def approval(self, id: str) -> tuple[Agent, Approval]:
        """Finds an approval or a review, with real values."""
        return await self._find(
            lambda store, id: store.journal.approval(id, reveal=True), id, "approval or unknown outcome"
        )

    async def _receive(
        self, agent: Agent, message: Incoming, streamed: bool, last_event_id: str | None
    ) -> Feed:
        key = Key(agent, message.conversation, message.sender.user, message.id, await _digest(message))
        if (finished := self._finished.get(key)) and finished.issued(last_event_id):
            await asyncio.to_thread(_require_kept, agent, message, finished)
            return finished
        if last_event_id and key not in self._running:
            await asyncio.to_thread(_require_sent, agent, message)
        if key not in self._running:
            self._check_room(key)
        return self._join(key, lambda dispatch, feed: _send(dispatch, feed, agent, message, streamed))

    def _check_room(self, new: Key) -> None:
        """Refuses a message or an outside event if too many are unanswered.

        Decisions are neither refused nor counted. Events have no user, so a customer cannot crowd them out.
        """
        unanswered = [key for key in self._running if key.message is not None]
        of_user = [key for key in unanswered if key.user == new.user]
        in_conversation = [key for key in of_user if key.conversation == new.conversation]
        half = max(self.options.max_runs // 2, 1)
        if len(unanswered) >= self.options.max_runs:
            cause = f"The limit of {self.options.max_runs:,} runs at once is reached."
        elif len(in_conversation) >= min(RUNS_PER_CONVERSATION, half):
            cause = "Too many messages in this conversation still wait for their answers."
        elif new.user is not None and len(of_user) >= min(RUNS_PER_USER, half):
            cause = "Too many messages of this user still wait for their answers."
        else:
            return
        raise Problem("too_many_runs", f"{cause} Try again shortly.", new.conversation)

    async def _from_staff(
        self, agent: Agent, conversation: str, store: Callable[[str], Awaitable[None]]
    ) -> None:
        """Returns once it is stored. What follows from it is done in the background."""
        dispatch = self._check_open()
        with callers_input():
            await store(conversation)
        await dispatch.wake(agent, conversation)

    async def _find(
        self, read: Callable[[Store, str], Approval], id: str, what: str
    ) -> tuple[Agent, Approval]:
        """Asks each journal. A shared one also holds the records of agents that are not served here."""
        for agent in self.agents.values():
            try:
                found = await asyncio.to_thread(read, store_of(agent), id)
            except NotFoundError:
                continue
            if found.agent == agent.name:
                return agent, found
        raise Problem("not_found", f"There is no {what} {id[:200]!r}.")

    def _carry_out(self, agent: Agent, decided: Approval, *, streamed: bool) -> Feed:
        key = Key(
            agent,
            decided.conversation,
            decided.user,
            approval=(decided.id, decided.state, len(decided.signed_by)),
        )
        return self._join(
            key,
            lambda dispatch, feed: dispatch.carry_out(
                agent, decided.conversation, decided.call_id, feed.on_event if streamed else None
            ),
        )

    async def _connect(self) -> Dispatch:
        agents = list(self.agents.values())
        if self.options.temporal is None:
            return InProcess(agents, self._in_hand)
        from toolrail.temporal.workers import Workers

        return await Workers.connect(self.options.temporal, agents, namespace=self.options.temporal_namespace)

    def _in_hand(self, agent: Agent) -> set[str]:
        return {key.conversation for key in self._running if key.agent is agent}

    def _check_open(self) -> Dispatch:
        if self.whole.stopping or self.whole._dispatch is None:
            raise Problem("stopping", "The service is shutting down. Send the same request again.")
        return self.whole._dispatch

    def _join(self, key: Key, work: Callable[[Dispatch, Feed], Awaitable[Result[Any]]]) -> Feed:
        if key not in self._running:
            dispatch, feed = self._check_open(), Feed()

            async def run() -> None:
                feed.end(await work(dispatch, feed))

            task = asyncio.create_task(run())
            task.add_done_callback(lambda _: self._finish(key))
            self._running[key] = (feed, task)
        return self._running[key][0]

    def _finish(self, key: Key) -> None:
        feed, task = self._running.pop(key)
        if task.cancelled():
            advice = "The service is shutting down. Repeat the request, with the same ids, to get the result."
            feed.end(Problem("stopping", advice, key.conversation))
        elif error := task.exception():
            problem = problem_of(error)
            if problem.status >= 500 and problem.type != "stopping":
                log_without_text(f"A request in conversation {key.conversation!r} failed", error)
            feed.end(problem)
        self._finished[key] = feed
        if len(self._finished) > FINISHED_FEEDS:
            self._finished.popitem(last=False)
        asyncio.get_running_loop().call_later(FINISHED_SECONDS, self._finished.pop, key, None)


def _require_kept(agent: Agent, message: Incoming, feed: Feed) -> None:
    """A feed outlives its run for a while, but not the erasure of its conversation."""
    if feed.header:
        store_of(agent).header_again(feed.header)
    else:
        store_of(agent).header(message.conversation, agent.name)


def _require_sent(agent: Agent, message: Incoming) -> None:
    """A client that re-attaches with other ids would otherwise have its message run a second time."""
    with contextlib.suppress(NotFoundError):
        snapshot = store_of(agent).snapshot(message.conversation, agent.name)
        if any(said.message_id == message.id for said in messages(snapshot)):
            return
    raise Problem(
        "not_found",
        "There is no such message to re-attach to. With Last-Event-ID, send the same `user`, and the "
        "`conversation` and `message_id` of the `accepted` event.",
    )


async def _digest(message: Incoming) -> bytes:
    """A reused id with other content must go on to the journal, which refuses it."""

    def digest() -> bytes:
        return hashlib.sha256(
            json.dumps([message.content, message.outside, message.sender.data]).encode()
        ).digest()

    has_files = any(block["type"] != "text" for block in message.content)
    return await asyncio.to_thread(digest) if has_files else digest()


async def _send(
    dispatch: Dispatch, feed: Feed, agent: Agent, message: Incoming, streamed: bool
) -> Result[Any]:
    if streamed:  # a stream's status goes out before the run, so the message is stored first
        feed.header = (await host(agent).post(message)).header
    feed.accept(message.conversation, message.id)
    return await dispatch.send(agent, message, feed.on_event)
