"""Judges a call that has waited on today's facts, by running again the reads that its checks rely on.

Which reads those are only shows while a check runs. So the check runs on what is stored, each read that it
used runs again, and the check is repeated, until it has used nothing old. Claude sees none of this.
"""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from toolrail.core import events as e
from toolrail.core.state import Call
from toolrail.driver.calls import arguments, guards, results
from toolrail.driver.conversation import Conversation, Past
from toolrail.errors import ToolError, TransientError
from toolrail.journal.log.codec import new_id
from toolrail.privacy import scrubbing
from toolrail.records import output_of, utc
from toolrail.tools import Tool
from toolrail.tools.deferred import Deferred
from toolrail.tools.execution import Execution, ToolEnding

T = TypeVar("T")


async def on_todays_facts(
    conversation: Conversation, call: Call, check: Callable[[], Awaitable[T]], log: list[e.Reread]
) -> T:
    """The check's answer or error. Reads are added to `log`, and one that fails is a `TransientError`."""
    while True:
        try:
            answer = await check()
        except Exception:
            if not _stale(conversation, call):
                raise
        else:
            if not _stale(conversation, call):
                return answer
        for past, tool in _stale(conversation, call):
            await _read_again(conversation, call, past, tool, log)


def _stale(conversation: Conversation, call: Call) -> list[tuple[Past, Tool]]:
    reads = conversation.reads.get(call)
    used = [past for key, past in reads.used.items() if key not in reads.fresh] if reads else []
    return [(past, tool) for past in used if (tool := _can_read_again(conversation, past))]


def _can_read_again(conversation: Conversation, past: Past) -> Tool | None:
    """Not a side effect, and not a read that was deferred, whose result would take as long again."""
    tool, call = (
        past.setup.catalogue.tools.get(past.record.name),
        conversation.state.calls.get(past.record.id),
    )
    if tool is None or tool.effect != "read" or past.record.outcome != "ok" or (call and call.deferred):
        return None
    return tool


async def _read_again(
    conversation: Conversation, call: Call, past: Past, tool: Tool, log: list[e.Reread]
) -> None:
    read = Call(new_id("call"), tool.name, past.record.arguments, call.run, time.time())
    written = json.dumps(read.input)
    borrowed = [
        it for it in {*past.vault.secrets} - {*conversation.vault.secrets} if it.placeholder in written
    ]
    conversation.vault.load(borrowed)
    conversation.vault.unsaved += borrowed
    try:
        ending = await _run(conversation.with_setup(past.setup), read, tool)
    except ToolError as error:
        finished = e.CallFinished(read.id, "vetoed", scrubbing.scrub(conversation.vault, error))
    else:
        if isinstance(ending.value, Deferred):
            ending = ending._replace(kind="refused", error=ToolError("It gives its result only later."))
        finished = await results.finish(read.id, tool, ending, conversation.vault)
    log.append(e.Reread.of(call.id, tool.name, read.input, finished))
    if finished.is_error:
        raise TransientError(f"{tool.name} could not be read again: {finished.cause}")
    output = json.loads(finished.whole) if finished.whole else output_of(finished)
    record = replace(past.record, id=read.id, output=output, time=utc(read.at))
    conversation.reads[call].fresh[past.key] = Past(record, past.setup, conversation.vault)


async def _run(conversation: Conversation, read: Call, tool: Tool) -> ToolEnding:
    valid = arguments.of_call(conversation, tool, read).arguments
    await guards.consult(conversation, read, tool, valid)

    async def attempt() -> Callable[[], object]:
        await conversation.prepare_deps()
        return tool.bind(conversation.context(read), valid)

    execution = Execution(tool, attempt, in_doubt=False, on_late=lambda _: None)
    try:
        return await execution.run()
    finally:
        execution.stop("cancelled")
