"""Findings on what limits the harm that a side effect can do."""

from collections.abc import Iterator, Sequence

from toolrail.rules import Check, Once, Rule, Signoff, Total, paths
from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.stems import words
from toolrail.tools import Tool
from toolrail.tools.options import rate_for
from toolrail.tools.schemas import Place, normalised

_MONEY = frozenset(words("amount price cent euro eur dollar usd pound gbp credit fee discount sum"))


def asks_a_person(tool: Tool, rules: Sequence[Rule]) -> bool:
    return bool(tool.approval or tool.confirm or any(it.otherwise in ("approval", "confirm") for it in rules))


def bounds(tool: Tool, rules: Sequence[Rule]) -> Iterator[Finding]:
    """A guard is not counted as a bound, since nothing says which tools it looks at."""
    fields = Place.root(normalised(tool.input_schema)).fields
    if tool.effect == "read" or tool.approval is True or not fields:
        return
    enforced = [rule for rule in rules if rule.otherwise != "log"]
    numbers = [name for name in fields if _is_quantity(tool, name)]
    thresholds = [name for name in numbers if _has_threshold(tool, enforced, name, fields[name])]
    if splittable := [name for name in thresholds if not _is_summed(enforced, name)]:
        yield Finding(
            "splittable-threshold",
            (tool.name,),
            f"`{splittable[0]}` is judged one call or one conversation at a time, so several small calls "
            "get past what would stop a large one.",
            f'Bound the sum: rules=[Total("{splittable[0]}", at_most=..., window="30 days")].',
        )
    elif not (enforced or asks_a_person(tool, rules)) and _needs_a_bound(tool, numbers):
        yield Finding(
            "unbounded-write",
            (tool.name,),
            "No rule, confirmation or approval bounds it, so any call that fits the schema runs.",
            "Give it rules such as Total, Once or From, or confirm=True, or approval=True.",
        )


def _needs_a_bound(tool: Tool, numbers: Sequence[str]) -> bool:
    """A rate bounds how often a tool acts, but not how much money one call moves."""
    is_rationed = tool.max_calls is not None or tool.rate != rate_for(tool.effect, None)
    return any(map(_is_money, numbers)) or (tool.effect == "write" and not is_rationed)


def _has_threshold(tool: Tool, rules: Sequence[Rule], name: str, place: Place) -> bool:
    has_maximum = any("maximum" in it or "exclusiveMaximum" in it for it in place.schemas)
    judges = [tool.approval, tool.confirm, *(rule.check for rule in rules if isinstance(rule, Check))]
    is_read = any(name in getattr(getattr(it, "__code__", None), "co_consts", ()) for it in judges)
    is_summed_somehow = any(isinstance(rule, Total) and name in rule.counted for rule in rules)
    return is_summed_somehow or is_read or (_is_money(name) and (has_maximum or callable(tool.approval)))


def _is_summed(rules: Sequence[Rule], name: str) -> bool:
    """Whether calls cannot be multiplied. A user can always open another conversation.

    A `Total` in money counts no argument, but the quotes that are made from them.
    """
    return any(
        (
            isinstance(rule, Total)
            and rule.per != "conversation"
            and (name in rule.counted or not rule.counted)
        )
        or isinstance(rule, Signoff)
        or (isinstance(rule, Once) and name not in rule.arguments)
        for rule in rules
    )


def _is_quantity(tool: Tool, name: str) -> bool:
    is_number = bool(paths.types_at(tool, name) & {"number", "integer"})
    return is_number and words(name)[-1:] != ["id"]


def _is_money(name: str) -> bool:
    return any(word.removesuffix("s") in _MONEY for word in words(name))
