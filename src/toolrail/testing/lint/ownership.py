"""Finds side effects that act on an id while nothing looks at who is asking.

It reads what each function does with its `ctx`. Where it cannot tell, as when `ctx` is passed on, it takes
the function to check: a false alarm would teach people to silence the rule.
"""

import dis
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import pairwise
from types import CodeType
from typing import Any

from toolrail.config.settings import Settings
from toolrail.rules import After, Check, From, Rule
from toolrail.rules.book import RuleBook
from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.parameters import fields_of, is_id
from toolrail.testing.lint.stems import words
from toolrail.tools import Tool
from toolrail.tools.definition import handler_of
from toolrail.tools.signature import Signature

_OWNED = frozenset(words("account booking card contract customer invoice order policy reservation ticket"))
_NUMBERS = frozenset(words("number numbers no nr ref reference"))
_ANYTHING = "*"
"""Stands for the attributes of a `ctx` whose use cannot be followed."""


def unchecked_ids(settings: Settings, tools: Mapping[str, Tool], book: RuleBook) -> Iterator[Finding]:
    checks = _Checks(settings, tools, book)
    if any(map(checks.function_sees_user, settings.guards)):  # nothing says which tools a guard looks at
        return
    for tool in tools.values():
        ids = [path for path, _ in fields_of(tool) if _names_a_record(path)]
        if tool.effect != "read" and ids and not checks.tool_sees_user(tool):
            yield Finding(
                "no-ownership-check",
                (tool.name,),
                f"It acts on any `{ids[0]}` that it is given: neither it, a guard nor a rule looks at who "
                "is asking.",
                "Check that the record belongs to ctx.user, in the tool, its quote, a guard or a Check.",
            )


def _names_a_record(path: str) -> bool:
    """As `order_id`, `orderNumber` and `order.number` do, and `house_number` does not."""
    *others, last = words(path) or [""]
    if others and last in _NUMBERS:
        return others[-1] in _OWNED
    return is_id(path) and not {"request", "correlation", "trace", "idempotency"} & set(others[-1:])


class _Checks:
    """Says which of an agent's functions, tools and rules can tell one user from another."""

    def __init__(self, settings: Settings, tools: Mapping[str, Tool], book: RuleBook) -> None:
        self._tools, self._book = tools, book
        self._telling = {_ANYTHING, "user", "data", "conversation"}
        if settings.deps_factory and self.function_sees_user(settings.deps_factory):
            self._telling.add("deps")
        if any(self._handler_sees_user(tool) for tool in tools.values() if tool.effect == "read"):
            self._telling |= {"last", "calls"}

    def function_sees_user(self, function: Callable[..., Any]) -> bool:
        """For a function whose first parameter is `ctx`."""
        return bool(self._telling & _attributes_read(function, None))

    def tool_sees_user(self, tool: Tool, asking: Collection[str] = ()) -> bool:
        """`asking` names the tools whose rules have led here."""
        if tool.name in asking:
            return False
        if self._handler_sees_user(tool):
            return True
        if any(callable(it) and self.function_sees_user(it) for it in (tool.approval, tool.quote)):
            return True
        # A stranger would confirm their own request.
        enforced = [rule for rule in self._book.of(tool) if rule.otherwise in ("refuse", "approval")]
        return any(self._rule_sees_user(rule, (*asking, tool.name)) for rule in enforced)

    def _handler_sees_user(self, tool: Tool) -> bool:
        handler = handler_of(tool)
        if isinstance(handler, Signature):
            return bool(self._telling & _attributes_read(handler.function, handler.contexts))
        return self.function_sees_user(handler)

    def _rule_sees_user(self, rule: Rule, asking: Collection[str]) -> bool:
        if isinstance(rule, Check):
            return self.function_sees_user(rule.check)
        if isinstance(rule, After):
            sources = [rule.tool]
        elif isinstance(rule, From):
            sources = [source.partition(".")[0] for source in rule.sources]
        else:
            return False
        # Either rule helps only if it ties an id to a tool that has checked it.
        return any(map(_names_a_record, rule.arguments)) and all(
            name in self._tools and self.tool_sees_user(self._tools[name], asking) for name in sources
        )


def _attributes_read(function: Callable[..., Any], contexts: Collection[str] | None) -> set[str]:
    """What a function reads from the parameters named in `contexts`, or else from its first one."""
    if contexts is not None and not contexts:
        return set()
    source: Any = function
    while isinstance(source, partial):
        source = source.func
    # A decorator may do the checking, and a callable object or *args cannot be followed.
    if hasattr(source, "__wrapped__") or not hasattr(source, "__code__"):
        return {_ANYTHING}
    names = contexts or list(inspect.signature(function).parameters)[:1]
    return set(_uses(source.__code__, names))


def _uses(code: CodeType, names: Collection[str]) -> Iterator[str]:
    """The attribute that follows each load of one of these variables."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, following in pairwise(steps):
        if not any(kind in step.opname for kind in ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")):
            continue
        # From Python 3.13 on, one instruction may load two variables.
        *earlier, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if last in names and following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield following.argval
        elif any(name in names for name in (*earlier, last)):
            yield _ANYTHING
