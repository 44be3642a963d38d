"""What the application's own code is told about a conversation, and the `deps` that it gets."""

import contextlib
import copy
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from toolrail.config.setup import Setup
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call, Header, State
from toolrail.core.transcript import text_of
from toolrail.driver.deps import HOOK_SECONDS, Deps
from toolrail.errors import SetupError
from toolrail.journal.store import Store
from toolrail.money import Quote, from_stored
from toolrail.privacy import scrubbing
from toolrail.privacy.cutting import is_cut
from toolrail.privacy.vault import Vault
from toolrail.records import CallRecord
from toolrail.tools import Context
from toolrail.tools.context import EarlierCall, EarlierCalls
from toolrail.tools.execution import ask
from toolrail.views.messages import own_words
from toolrail.views.results import call_record


class HookError(SetupError):
    """The agent's `deps_factory` or `briefing` failed, so the run cannot go on just now."""


class Past(NamedTuple):
    """An earlier call of the conversation, with the agent that made it and the values behind it."""

    record: CallRecord
    setup: Setup
    vault: Vault

    @property
    def key(self) -> tuple[Setup, str, str]:
        """What all calls that ask the same thing have in common."""
        return self.setup, self.record.name, json.dumps(self.record.arguments, sort_keys=True)


@dataclass
class Reads:
    """What the checks on a call that has waited have used of earlier calls."""

    used: dict[object, Past] = field(default_factory=dict)
    fresh: dict[object, Past] = field(default_factory=dict)
    """The reads that were run again. They take the place of all earlier ones with the same key."""


class Stored(Protocol):
    """What was read of a conversation: a reader's snapshot, or a driver's writer."""

    header: Header
    vault: Vault

    @property
    def state(self) -> State: ...


class Conversation:
    """A conversation as tools, guards and rules meet it: in a run, or while a reviewer's edit is checked."""

    def __init__(self, agent: Setup, store: Store, stored: Stored) -> None:
        self.setup, self.store, self._stored = agent.of(stored.header), store, stored
        self.settings, self.vault = self.setup.settings, stored.vault
        # An MCP server can change an agent's tools at any time. These stay as they were.
        self.catalogue, self.rules = self.setup.catalogue, self.setup.rules
        self.pools = self.setup.pools()
        self.quotes: dict[Call, Quote | None] = {}
        """Those that were made just now, with real values."""
        self.reads: dict[Call, Reads] = {}
        self._deps: dict[tuple[int, int], Deps] = {}

    @property
    def header(self) -> Header:
        return self._stored.header

    @property
    def state(self) -> State:
        return self._stored.state

    def with_setup(self, setup: Setup) -> "Conversation":
        """The same conversation for the tools of another agent in its family. They share the `deps`."""
        other = copy.copy(self)
        other.setup, other.settings = setup, setup.settings
        other.catalogue, other.rules = setup.catalogue, setup.rules
        return other

    def context(self, call: Call | None = None, *, owner: Setup | None = None, **more: Any) -> Context:
        """The `ctx` for code of this agent, or of the `owner` whose check holds here too."""
        return Context(
            user=self.header.user,
            conversation=self.header.top_id,
            idempotency_key=call.key if call else "",
            deps=self.deps(owner).value,
            data=json.loads(self.header.data) if self.header.data else None,
            calls=EarlierCalls(partial(self._earlier_calls, call, self.reads.get(call) if call else None)),
            quote=self._quote(call) if call else None,
            **more,
        )

    def _quote(self, call: Call) -> Quote | None:
        return self.quotes[call] if call in self.quotes else from_stored(call.quote, self.vault.reveal)

    def said_by_user(self) -> Iterator[str]:
        """The user's own texts, newest first, with real values."""
        for run in reversed(self.state.runs_by_message.copy().values()):
            if run.message and run.message.is_from_user:
                earlier = (it["content"] for it in run.message.history if it["role"] == "user")
                yield from (self.vault.reveal(text_of(it)) for it in (run.message.content, *earlier))
        if self.state.whole_since or self.header.top:
            yield from own_words(self.store.snapshot(self.header.top_id))

    def untrusted(self) -> set[str]:
        """The sources of untrusted text in the conversation, also those that were only marked so later."""
        marked = {tool.name for tool in self.catalogue.tools.values() if tool.untrusted}
        return self.state.tainted_by | (self.state.heard_from & marked)

    def deps(self, owner: Setup | None = None) -> Deps:
        """Agents that were given the same `deps` and factory share them."""
        settings = (owner or self.setup).settings
        key = id(settings.deps), id(settings.deps_factory)
        if key not in self._deps:
            self._deps[key] = Deps(settings.deps, settings.deps_factory)
        return self._deps[key]

    async def prepare_deps(self, owner: Setup | None = None) -> None:
        if not (deps := self.deps(owner)).is_ready:
            with self._hook("deps_factory"):
                await deps.prepare(self.context(owner=owner))

    @contextlib.asynccontextmanager
    async def leaving_deps(self) -> AsyncIterator[None]:
        """Leaves whatever context is open after the block. No side effect depends on that any more."""
        try:
            yield
        finally:
            while self._deps:
                try:
                    await self._deps.popitem()[1].close()
                except Exception as error:
                    scrubbing.log_failure(self.vault, "The context of deps_factory was not left.", error)

    async def briefing(self) -> str | None:
        briefing = self.settings.briefing
        if briefing is None:
            return None
        await self.prepare_deps()
        with self._hook("briefing"):
            text = await ask(briefing, self.context(), seconds=HOOK_SECONDS)
            if not isinstance(text, str | None):
                raise TypeError(f"it must return a text or None, not {type(text).__name__}")
        return scrubbing.scrub(self.vault, text) if text and text.strip() else None

    @contextlib.contextmanager
    def _hook(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            scrubbing.log_failure(self.vault, f"The agent's {name} raised.", error)
            raise HookError(f"The agent's {name} failed. {scrubbing.describe(self.vault, error)}") from None

    def _earlier_calls(
        self, own: Call | None, reads: Reads | None, tool: str | None
    ) -> Iterator[EarlierCall]:
        for past in self._family_calls(tool):
            if past.record.outcome == "queued" or (own and past.record.id == own.id):
                continue
            record, _, vault = past
            if reads and STAGES[record.outcome].succeeded:
                record, _, vault = reads.fresh.get(past.key, past)
            arguments, output = copy.deepcopy(vault.reveal([record.arguments, record.output]))
            call = EarlierCall(record.name, arguments, record.outcome, output, record.time)
            if is_cut(record.output):
                call = replace(call, read_whole=partial(self._revealed_output, record, vault))
            yield replace(call, note_use=partial(reads.used.setdefault, past.key, past)) if reads else call

    def _revealed_output(self, record: CallRecord, vault: Vault) -> Any:
        return vault.reveal(self.whole_output(record))

    def whole_output(self, record: CallRecord) -> Any:
        """A call's output with placeholders, including what was cut for Claude if the log has that."""
        whole = self._whole_result(record.id) if is_cut(record.output) else None
        return json.loads(whole) if whole else record.output

    def _whole_result(self, call: str) -> str | None:
        return self.store.whole_result(call)

    def _family_calls(self, tool: str | None) -> Iterable[Past]:
        """Newest first. A child's calls and its parent's are one conversation for every check."""
        own = (Past(record, self.setup, self.vault) for record in self._records(tool))
        if not (self.header.top or self.state.children):
            return own
        found = list(own)
        for header in self.store.family(self.header.top_id):
            if header.id != self.header.id:
                records = self.store.journal.calls(conversation=header.id, tool=tool)
                setup, vault = self.setup.lineage[0].of(header), self.store.vault(header.id)
                found += [Past(record, setup, vault) for record in reversed(records)]
        return sorted(found, key=lambda past: past.record.time, reverse=True)

    def _records(self, tool: str | None) -> Iterator[CallRecord]:
        """Newest first. The log is read only for those that a checkpoint has left out of the state."""
        calls = self.state.calls.copy()
        recent = {id: call for id, call in calls.items() if call.at >= self.state.whole_since}
        for call in reversed(recent.values()):
            if tool in (None, call.tool):
                yield call_record(self.header, call)
        if self.state.whole_since:
            for record in reversed(self.store.journal.calls(conversation=self.header.id, tool=tool)):
                if record.id not in recent:
                    yield call_record(self.header, calls[record.id]) if record.id in calls else record
