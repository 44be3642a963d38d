"""What the application's own code is told about a conversation, and the `deps` that it gets."""

import asyncio
import contextlib
import copy
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import Settings
from toolrail.core.state import Call, Header, State
from toolrail.core.transcript import text_of
from toolrail.errors import SetupError
from toolrail.journal import Journal
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import Vault
from toolrail.records import CallRecord
from toolrail.tools import Context
from toolrail.tools.context import EarlierCall, EarlierCalls
from toolrail.tools.execution import ask
from toolrail.views.results import call_record

HOOK_SECONDS = 30.0
"""The time that `deps_factory` and `briefing` each get."""


class HookError(SetupError):
    """The agent's `deps_factory` or `briefing` failed, so the run cannot go on just now."""


@dataclass(kw_only=True)
class Scene:
    """A conversation as tools, guards and rules meet it: in a run, or while a reviewer's edit is checked."""

    settings: Settings
    catalogue: Catalogue
    journal: Journal
    header: Header
    state: State
    vault: Vault
    deps: Any = None

    def context(self, call: Call | None = None, **more: Any) -> Context:
        return Context(
            user=self.header.user,
            conversation=self.header.top_id,
            idempotency_key=call.key if call else "",
            deps=self.deps,
            data=json.loads(self.header.data) if self.header.data else None,
            calls=EarlierCalls(partial(self._earlier_calls, call.id if call else None)),
            **more,
        )

    def said_by_user(self) -> Iterator[str]:
        """The user's own texts, newest first, with real values."""
        for run in reversed(self.state.runs_by_message.copy().values()):
            if run.message and run.message.is_from_user:
                earlier = (it["content"] for it in run.message.history if it["role"] == "user")
                yield from (self.vault.reveal(text_of(it)) for it in (run.message.content, *earlier))
        if self.state.whole_since or self.header.top:
            stored = self.journal.messages(self.header.top_id, reveal=True)
            yield from (it.text for it in stored if it.role == "user")

    def untrusted(self) -> set[str]:
        """The sources of untrusted text in the conversation, also those that were only marked so later."""
        marked = {tool.name for tool in self.catalogue.tools.values() if tool.untrusted}
        return self.state.tainted_by | (self.state.heard_from & marked)

    @contextlib.asynccontextmanager
    async def with_deps(self) -> AsyncIterator[None]:
        """Sets `deps` for the block. What the factory gives is entered, if it is a context manager."""
        self.deps = self.settings.deps
        async with contextlib.AsyncExitStack() as stack:
            if self.settings.deps_factory:
                with self._hook("deps_factory"):
                    self.deps = await _enter(stack, await self._call(self.settings.deps_factory))
            yield

    async def briefing(self) -> str | None:
        if self.settings.briefing is None:
            return None
        with self._hook("briefing"):
            text = await self._call(self.settings.briefing)
            if not isinstance(text, str | None):
                raise TypeError(f"it must return a text or None, not {type(text).__name__}")
        return scrubbing.scrub(self.vault, text) if text and text.strip() else None

    async def _call(self, hook: Callable[[Context], Any]) -> Any:
        return await ask(hook, self.context(), seconds=HOOK_SECONDS)

    @contextlib.contextmanager
    def _hook(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            scrubbing.log_failure(self.vault, f"The agent's {name} raised.", error)
            raise HookError(f"The agent's {name} failed. {scrubbing.describe(self.vault, error)}") from None

    def _earlier_calls(self, own: str | None, tool: str | None) -> Iterator[EarlierCall]:
        for record in self._records(tool):
            if record.id != own and record.outcome != "queued":
                arguments, output = copy.deepcopy(self.vault.reveal([record.arguments, record.output]))
                yield EarlierCall(record.name, arguments, record.outcome, output, record.time)

    def _records(self, tool: str | None) -> Iterator[CallRecord]:
        """Newest first. The log is read only for those that a checkpoint has left out of the state."""
        calls = self.state.calls.copy()
        recent = {id: call for id, call in calls.items() if call.at >= self.state.whole_since}
        for call in reversed(recent.values()):
            if tool in (None, call.tool):
                yield call_record(self.header, call)
        if self.state.whole_since:
            for record in reversed(self.journal.calls(conversation=self.header.id, tool=tool)):
                if record.id not in recent:
                    yield call_record(self.header, calls[record.id]) if record.id in calls else record


async def _enter(stack: contextlib.AsyncExitStack, made: Any) -> Any:
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if isinstance(made, AbstractContextManager):  # it may block, as opening a connection does
        value = await asyncio.to_thread(made.__enter__)
        stack.push_async_exit(partial(_leave, made))
        return value
    return made


async def _leave(manager: AbstractContextManager[Any], *error: Any) -> None:
    await asyncio.to_thread(manager.__exit__, *error)
