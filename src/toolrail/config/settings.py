"""An agent's settings, checked once."""

import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable

from toolrail.claude import Price, Prices, check_settings
from toolrail.config.destinations import DELIVER, Deliver
from toolrail.core.limits import IN_DOLLARS, Limits, dollar_caps
from toolrail.core.vocabulary import Block
from toolrail.errors import SetupError
from toolrail.events import Event
from toolrail.options import (
    COUNT,
    FLAG,
    Expected,
    check_fields,
    check_name,
    function,
    instance,
    list_of,
)
from toolrail.privacy import Redactor
from toolrail.routing import ClassifierRouter, LocalRouter, ToolIndex
from toolrail.rules import Rule
from toolrail.tools import Context, Effect, Tool
from toolrail.views.lines import Line


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are only known at run time, such as an MCP server's."""

    async def tools(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class ProposedCall:
    """What a guard sees. The arguments are validated, and hold real values."""

    id: str
    name: str
    effect: Effect
    arguments: Mapping[str, Any]


Guard = Callable[[Context, ProposedCall], Awaitable[object] | object]
OnEvent = Callable[[Event], Awaitable[object] | object]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `Agent`."""

    name: str
    tools: Sequence[Tool | ToolSource | Block]
    system: str | Sequence[Block] | None
    model: str
    client: Any
    db: str | os.PathLike[str] | None
    limits: Limits
    redact: bool | Redactor
    router: ClassifierRouter | LocalRouter | ToolIndex | None
    guards: Sequence[Guard]
    rules: Sequence[Rule]
    deps: Any
    effort: str | None
    max_tokens: int
    approval_ttl: timedelta | float
    prices: Mapping[str, Price | Mapping[str, Any]] | None
    request: Mapping[str, Any] | None
    on_event: OnEvent | None
    compact: bool | int
    parallel_calls: bool
    deliver: Sequence[Deliver]
    deps_factory: Callable[[Context], Any] | None
    briefing: Callable[[Context], Any] | None
    lines: Callable[[Line], str | None] | None
    check_reply: Callable[[Context, str], Any] | None

    def __post_init__(self) -> None:
        check_name("name", self.name)
        check_fields(self, _EXPECTED)
        for name, expected in _LIMITS.items():
            expected.check(f"Limits.{name}", getattr(self.limits, name))
        if not 0 < self.approval_seconds < 3e9:
            raise SetupError("`approval_ttl` must be more than nothing, and less than a lifetime.")
        if not all(map(callable, self.guards)):
            raise SetupError("Each guard must be a function that takes (ctx, call).")
        for model, effort in self._tiers():
            check_settings(
                model,
                system=self.system_blocks,
                effort=effort,
                max_tokens=self.max_tokens,
                extra=self.request,
            )
            self._check_price(model)

    @property
    def approval_seconds(self) -> float:
        ttl = self.approval_ttl
        return ttl.total_seconds() if isinstance(ttl, timedelta) else ttl

    @property
    def own_redactor(self) -> Redactor | None:
        """The redactor that the agent was given, if it does not use the default one."""
        return self.redact if isinstance(self.redact, Redactor) else None

    @property
    def system_blocks(self) -> list[Block]:
        if isinstance(self.system, str):
            return [{"type": "text", "text": self.system}] if self.system.strip() else []
        return list(self.system or ())

    def _tiers(self) -> list[tuple[str, str | None]]:
        tiers = [(self.model, self.effort)]
        if isinstance(self.router, ClassifierRouter):
            tiers += [(self.router.fast, self.effort), (self.router.strong, self.router.strong_effort)]
        return tiers

    def _check_price(self, model: str) -> None:
        prices = Prices(self.prices)
        if dollar_caps(self.limits):
            prices.check_cap(model, self.request)


_DOLLARS = Expected(
    lambda cap: type(cap) in (int, float, Decimal) and math.isfinite(cap) and cap >= 0,
    "an amount of dollars or None",
).or_none()
_LIMITS: dict[str, Expected] = {
    **dict.fromkeys(("iterations", "calls_per_tool", "identical_turns", "tokens"), COUNT),
    **dict.fromkeys(map(str, IN_DOLLARS), _DOLLARS),
}
_EXPECTED = {
    "system": instance(str | list | tuple | None, "a text or a list of text blocks"),
    "model": instance(str, "a model's id"),
    "db": instance(str | os.PathLike | None, "a path or a URL"),
    "limits": instance(Limits, "Limits(...)"),
    "redact": instance(bool | Redactor, "True, False or a Redactor"),
    "router": instance(
        ClassifierRouter | LocalRouter | ToolIndex | None, "a ClassifierRouter or a LocalRouter"
    ),
    "compact": Expected(
        lambda value: FLAG.test(value) or COUNT.test(value), "True, False or a number of tokens"
    ),
    "parallel_calls": FLAG,
    "deliver": DELIVER,
    "rules": list_of(instance(Rule, "a rule"), "a list of rules from toolrail.rules"),
    "deps_factory": function("ctx").or_none(),
    "briefing": function("ctx").or_none(),
    "check_reply": function("ctx", "text").or_none(),
    "lines": function("line").or_none(),
    "approval_ttl": instance(timedelta | int | float, "a timedelta or seconds"),
}
