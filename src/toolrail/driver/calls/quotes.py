"""Asks a tool what a call will do and cost, and afterwards what it has done."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from toolrail.core.events import StoredQuote
from toolrail.core.state import Call
from toolrail.display import one_line
from toolrail.driver.conversation import Conversation
from toolrail.money import Quote, to_stored
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import Vault
from toolrail.tools import Arguments, Context, Tool
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import ask

MAX_TEXT = 2_000


async def make(
    conversation: Conversation, call: Call, tool: Tool, arguments: Arguments
) -> StoredQuote | None:
    """Makes today's quote the one in force for a call. A `ToolError` refuses the call."""
    conversation.quotes[call] = quote = None
    if tool.quote:
        await conversation.prepare_deps()
        quote = _required(
            "quote", await ask(tool.quote, conversation.context(call), arguments.values, seconds=tool.timeout)
        )
    elif tool.summary and (text := one_line(str(tool.summary(arguments.values)))):
        quote = Quote(text)
    conversation.quotes[call] = quote
    return _stored(conversation.vault, quote) if quote else None


class Receipted(NamedTuple):
    """A tool's result, with what its `receipt` gave or raised."""

    value: Any
    receipt: Quote | Exception

    def stored(self, vault: Vault, tool: Tool) -> StoredQuote | None:
        if isinstance(self.receipt, Quote):
            return _stored(vault, self.receipt)
        scrubbing.log_failure(vault, f"The receipt of {tool.name} raised, so its quote stands.", self.receipt)
        return None


async def with_receipt(tool: Tool, ctx: Context, arguments: Arguments, value: Any) -> Any:
    """A result, together with its receipt if the tool has one."""
    if tool.receipt is None or isinstance(value, Deferred):
        return value
    try:
        return Receipted(
            value,
            _required("receipt", await ask(tool.receipt, ctx, arguments.values, value, seconds=tool.timeout)),
        )
    except Exception as error:  # the side effect has happened all the same
        return Receipted(value, error)


def receipted(
    tool: Tool, ctx: Context, arguments: Arguments, loop: asyncio.AbstractEventLoop
) -> Callable[[], Any]:
    """A call's work and then its receipt, which so has the tool's `deps` and comes with a late result."""
    work, receipt = tool.bind(ctx, arguments), tool.receipt
    if receipt is None:
        return work

    async def afterwards(pending: Awaitable[Any]) -> Any:
        return await with_receipt(tool, ctx, arguments, await pending)

    def both() -> Any:
        value = work()
        if inspect.isawaitable(value):
            return afterwards(value)
        if isinstance(value, Deferred):
            return value
        try:
            quote = receipt(ctx, arguments.values, value)
            if inspect.iscoroutine(quote):
                quote = asyncio.run_coroutine_threadsafe(quote, loop).result(tool.timeout)
            return Receipted(value, _required("receipt", quote))
        except Exception as error:
            return Receipted(value, error)

    return both


def _required(option: str, given: object) -> Quote:
    if not isinstance(given, Quote):
        raise TypeError(f"{option}= must give a Quote, not {type(given).__name__}")
    return given


def _stored(vault: Vault, quote: Quote) -> StoredQuote:
    return to_stored(quote, scrubbing.scrub_within(vault, one_line(quote.text) or "-", MAX_TEXT))
