"""Asks the application's guards about a call."""

import dis
import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType
from typing import Any, Never, NoReturn

from toolrail.config.settings import ProposedCall
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver.conversation import Conversation
from toolrail.errors import ToolError
from toolrail.logs import log
from toolrail.tools import Arguments, Tool
from toolrail.tools.execution import ask
from toolrail.tools.signature import name_of

_NO_ANSWER = (None, "None", NoReturn, "NoReturn", Never, "Never")


async def consult(conversation: Conversation, call: Call, tool: Tool, arguments: Arguments) -> None:
    """Raises a `ToolError` if a guard vetoes the call, and passes on whatever else a guard raises."""
    for owner in conversation.setup.lineage:
        for guard in owner.settings.guards:
            await conversation.prepare_deps(owner)
            proposed = ProposedCall(call.id, tool.name, tool.effect, arguments.values)
            answer = await ask(guard, conversation.context(call, owner=owner), proposed, seconds=tool.timeout)
            if answer or (answer is None and _only_raises(guard)):
                continue
            if answer is None:
                log.warning("The guard %s gave None for %s, which vetoes it.", name_of(guard), tool.name)
            raise ToolError(prompts.GUARD_VETO)


def _only_raises(guard: Callable[..., Any]) -> bool:
    """Whether None is all that a guard can answer. From any other, None is a path that it forgot."""
    guard = inspect.unwrap(guard)
    if isinstance(guard, partial):
        return _only_raises(guard.func)
    if not inspect.isroutine(guard):
        return _only_raises(type(guard).__call__)
    promised = getattr(guard, "__annotations__", {}).get("return", Any)
    if promised in _NO_ANSWER:
        return True
    return (
        promised not in (bool, "bool") and hasattr(guard, "__code__") and not _returns_a_value(guard.__code__)
    )


@lru_cache(maxsize=256)
def _returns_a_value(code: CodeType) -> bool:
    """Reads the bytecode, since there is no source for a function from a prompt or a frozen program."""
    for before, step in pairwise(dis.get_instructions(code)):
        follows_none = before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target
        if step.opname == "RETURN_VALUE" and not follows_none:
            return True
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
    return False
