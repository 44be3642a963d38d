"""The tools that pass work on: to staff, and to another agent, with the settings that it then runs with."""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from toolrail.config.settings import Settings
from toolrail.core import prompts
from toolrail.core.limits import Limits
from toolrail.errors import SetupError, ToolError
from toolrail.privacy.redactor import for_child
from toolrail.tools import Tool, tool

MAX_DEPTH = 3
"""How many agents may stand below the one that the user talks to."""
TIMEOUT = 600
_MESSAGE = "The task, with all that is needed for it. The agent does not see this conversation."

ask_child: ContextVar[Callable[[], Awaitable[Any]] | None] = ContextVar("ask_child", default=None)
"""Set by the driver for the call that is running."""


# It changes nothing outside the conversation, so no rule or rate ever keeps a customer from a person.
@tool(effect="read")
async def hand_over(reason: Annotated[str, Field(min_length=1, max_length=2_000)]) -> str:
    """Passes the conversation to a member of staff. Use it when the user asks for a person, or when you
    cannot help. Tell the user before you call it, since you are not asked again until staff hand it back.

    Args:
        reason: What the user needs and what has been done, in a sentence or two for your colleague.
    """
    return prompts.HANDED_OVER


def is_hand_over(candidate: object) -> bool:
    """Also true of a copy with another name or description."""
    return isinstance(candidate, Tool) and candidate.__wrapped__ is hand_over.__wrapped__


class Delegate:
    """The function behind `agent.as_tool`. Only a driver can run it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    async def __call__(
        self,
        message: Annotated[str, Field(min_length=1, description=_MESSAGE)],
    ) -> Any:
        if (ask := ask_child.get()) is None:
            raise ToolError("An agent can only be used as a tool within another agent's run.")
        return await ask()


def as_tool(settings: Settings, description: str, options: dict[str, Any]) -> Tool:
    if _depth(settings) >= MAX_DEPTH:
        raise SetupError(
            f"Agents can be used as tools only {MAX_DEPTH} deep, and {settings.name} is at that."
        )
    if any(map(is_hand_over, settings.tools)):
        raise SetupError(
            f"{settings.name} has hand_over, which only the agent that the user talks to can use."
        )
    if "effect" in options:
        raise SetupError("`as_tool` takes no `effect`. Each of the agent's own tools has one.")
    # After a crash the call is made again, which resumes the child.
    given = {"timeout": TIMEOUT, "attempts": 1, **options, "description": description}
    return tool(effect="idempotent", **given)(Delegate(settings))


def delegate_of(item: object) -> Delegate | None:
    return item.__wrapped__ if isinstance(item, Tool) and isinstance(item.__wrapped__, Delegate) else None


def children(settings: Settings) -> Iterator[tuple[str, Settings]]:
    """The agents among these settings' tools, by the tool's name, as they run below this one."""
    for item in settings.tools:
        if isinstance(item, Tool) and (delegate := delegate_of(item)):
            yield item.name, _below(settings, delegate.settings)


def _below(parent: Settings, child: Settings) -> Settings:
    """The parent's caps and privacy hold for the child. What it lacks, it takes from the parent."""
    has_deps = child.deps is not None or child.deps_factory is not None
    return replace(
        child,
        client=parent.client if child.client is None else child.client,
        deps=child.deps if has_deps else parent.deps,
        deps_factory=child.deps_factory if has_deps else parent.deps_factory,
        redact=for_child(parent.redact, child.redact),
        prices={**(parent.prices or {}), **(child.prices or {})},
        limits=within(child.limits, parent.limits),
    )


def within(limits: Limits, outer: Limits) -> Limits:
    def lower(one: float | Decimal | None, other: float | Decimal | None) -> float | Decimal | None:
        return min((cap for cap in (one, other) if cap is not None), default=None)

    return replace(
        limits,
        tokens=min(limits.tokens, outer.tokens),
        usd=lower(limits.usd, outer.usd),
        user_usd_per_day=lower(limits.user_usd_per_day, outer.user_usd_per_day),
        usd_per_day=lower(limits.usd_per_day, outer.usd_per_day),
    )


def _depth(settings: Settings) -> int:
    delegates = filter(None, map(delegate_of, settings.tools))
    return max((1 + _depth(delegate.settings) for delegate in delegates), default=0)
