"""Asks an agent's guards about a call."""

import inspect
from collections.abc import Sequence

from toolrail.config.settings import Guard, ProposedCall
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver.scene import Scene
from toolrail.errors import ToolError
from toolrail.tools import Arguments, Tool
from toolrail.tools.execution import ask


async def consult(
    guards: Sequence[Guard], scene: Scene, call: Call, tool: Tool, arguments: Arguments
) -> None:
    """Raises a `ToolError` if a guard vetoes the call, and passes on whatever else a guard raises."""
    for guard in guards:
        proposed = ProposedCall(call.id, tool.name, tool.effect, arguments.values)
        answer = await ask(guard, scene.context(call), proposed, seconds=tool.timeout)
        if not answer and (answer is not None or _promises_an_answer(guard)):
            raise ToolError(prompts.GUARD_VETO)


def _promises_an_answer(guard: Guard) -> bool:
    """A guard that only ever raises returns None too, so None is a veto only where a bool was promised."""
    return inspect.signature(guard).return_annotation in (bool, "bool")
