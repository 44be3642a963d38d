"""Checks the result that comes for a deferred call, as the driver checks any other."""

from dataclasses import replace
from typing import Any

from toolrail.config import delegates
from toolrail.config.setup import Setup
from toolrail.core import events as e
from toolrail.driver.calls import results
from toolrail.errors import ConflictError, NotFoundError, SetupError, ToolError
from toolrail.tools.execution import ToolEnding
from toolrail.views.snapshot import Snapshot


async def check(
    setup: Setup, snapshot: Snapshot, call_id: str, result: Any, error: str | None
) -> e.CallFinished:
    if error is not None and (result is not None or not isinstance(error, str) or not error.strip()):
        raise SetupError("Give either a `result`, or an `error` that says why nothing happened.")
    if (call := snapshot.state.calls.get(call_id)) is None:
        raise ConflictError(f"Call {call_id} waits for no result: it is a read that has ended.")
    tool = setup.catalogue.tools.get(call.tool)
    if tool is None:
        raise NotFoundError(
            f"This agent no longer has the tool {call.tool}, so its result cannot be checked."
        )
    if delegates.delegate_of(tool):
        raise ConflictError(f"Call {call.id} is answered by the agent behind {call.tool}.")
    if error is None:
        ending = ToolEnding("returned", result, None, in_doubt=False, attempts=1, latency_ms=0)
    else:
        ending = ToolEnding("refused", None, ToolError(error), in_doubt=False, attempts=1, latency_ms=0)
    finished = await results.finish(call.id, tool, ending, snapshot.vault)
    if finished.outcome == "invalid_result":
        raise SetupError(
            f"That is no result of {call.tool}, so call {call.id} stays open. {finished.error} "
            "If the work failed and changed nothing, give an `error` instead."
        )
    return replace(finished, late=True, latency_ms=None)
