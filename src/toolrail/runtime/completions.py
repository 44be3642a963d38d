"""Checks the result that comes for a deferred call, as the driver checks any other."""

from dataclasses import replace
from typing import Any

from toolrail.config import delegates
from toolrail.core import events as e
from toolrail.core.state import Call
from toolrail.driver.calls import arguments, quotes, results
from toolrail.driver.conversation import Conversation
from toolrail.errors import ConflictError, NotFoundError, SetupError, ToolError
from toolrail.tools import Tool
from toolrail.tools.execution import ToolEnding
from toolrail.tools.failures import returned_error


async def check(conversation: Conversation, call_id: str, result: Any, error: str | None) -> e.CallFinished:
    if error is not None and (result is not None or not isinstance(error, str) or not error.strip()):
        raise SetupError("Give either a `result`, or an `error` that says why nothing happened.")
    if (call := conversation.state.calls.get(call_id)) is None:
        raise ConflictError(f"Call {call_id} waits for no result: it is a read that has ended.")
    tool = conversation.catalogue.tools.get(call.tool)
    if tool is None:  # only the tool knows which results are failures, what is personal, and what was paid
        raise NotFoundError(
            f"This agent no longer has the tool {call.tool}, so call {call.id} stays open until its timeout. "
            "Complete it with an agent of the same name that has the tool."
        )
    if delegates.delegate_of(tool):
        raise ConflictError(f"Call {call.id} is answered by the agent behind {call.tool}.")
    if failure := returned_error(result, tool.errors, acts=tool.effect != "read"):
        if not isinstance(failure, ToolError):
            raise SetupError(
                f"That result is an error that {call.tool} does not list, so call {call.id} stays open. "
                "If the work failed and changed nothing, give an `error` instead."
            )
        error = str(failure)
    if error is None:
        result = await _with_receipt(conversation, call, tool, result)
        ending = ToolEnding("returned", result, None, in_doubt=False, attempts=1, latency_ms=0)
    else:
        ending = ToolEnding("refused", None, ToolError(error), in_doubt=False, attempts=1, latency_ms=0)
    finished = await results.finish(call.id, tool, ending, conversation.vault)
    if finished.outcome == "invalid_result":
        raise SetupError(
            f"That is no result of {call.tool}, so call {call.id} stays open. {finished.error} "
            "If the work failed and changed nothing, give an `error` instead."
        )
    return replace(finished, late=True, latency_ms=None)


async def _with_receipt(conversation: Conversation, call: Call, tool: Tool, result: Any) -> Any:
    """A result that came as JSON is given to `receipt` in the type that the tool declares."""
    if tool.receipt is None:
        return result
    async with conversation.leaving_deps():
        await conversation.prepare_deps()
        try:
            given, result = (
                arguments.of_call(conversation, tool, call).arguments,
                tool._results.as_declared(result),
            )
        except Exception as error:  # the tool has changed, or the result does not fit
            return quotes.Receipted(result, error)
        return await quotes.with_receipt(tool, conversation.context(call), given, result)
