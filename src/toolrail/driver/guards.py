"""Asks an agent's guards about a call."""

from toolrail.config.settings import ProposedCall
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver.scene import Scene
from toolrail.errors import ToolError
from toolrail.tools import Arguments, Tool
from toolrail.tools.execution import ask


async def consult(scene: Scene, call: Call, tool: Tool, arguments: Arguments) -> None:
    """Raises a `ToolError` if a guard vetoes the call, and passes on whatever else a guard raises."""
    for guard in scene.settings.guards:
        proposed = ProposedCall(call.id, tool.name, tool.effect, arguments.values)
        answer = await ask(guard, scene.context(call), proposed, seconds=tool.timeout)
        if not answer and (answer is not None or guard in scene.settings.guards_that_answer):
            raise ToolError(prompts.GUARD_VETO)
