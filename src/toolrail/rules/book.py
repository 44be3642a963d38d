"""Which rules hold for which of an agent's tools."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from toolrail.core.claims import Deployment, Member, Pool, rate_pool
from toolrail.errors import SetupError
from toolrail.rules.quotas import Quota
from toolrail.rules.rule import Rule
from toolrail.tools import Tool


class RuleBook:
    """The rules of each tool: its own, and those of its agent that fit it."""

    def __init__(self, own: Sequence[Rule], tools: Sequence[Tool]) -> None:
        self._by_tool = {tool.name: _told_apart(tool.name, _collect(own, tool, None)) for tool in tools}
        # A rate of a minute is over as soon as a deployment is, and need not slow each call down.
        self._long_rates = [tool.name for tool in tools if tool.rate and tool.rate.seconds > 60]

    def of(self, tool: Tool) -> Sequence[Rule]:
        """The tool's own rules, then the agent's. No two have the same name."""
        return self._by_tool.get(tool.name, ())


class Pools:
    """Which tools each `Once` and `Total` counts together, among an agent and those that it uses.

    That is all which share the rule, and all whose rule has the same `name=`.
    """

    def __init__(self, books: Sequence[RuleBook]) -> None:
        self.books = books
        members: dict[object, set[Member]] = defaultdict(set)
        quotas = []
        for tool, rules in (item for book in books for item in book._by_tool.items()):
            for rule in rules:
                if isinstance(rule, Quota):
                    members[_shared_as(rule)].add(Member(tool, rule.counted))
                    quotas.append(rule)
        self.of = {
            rule.origin: Pool(
                type(rule).__name__,
                rule.name if rule.is_named else None,
                rule.per,
                frozenset(members[_shared_as(rule)]),
            )
            for rule in quotas
        }
        tools = frozenset(tool for book in books for tool in book._by_tool)
        rates = (rate_pool(tool) for book in books for tool in book._long_rates)
        self.deployment = Deployment(tools, frozenset([*self.of.values(), *rates]))


def _shared_as(rule: Quota) -> object:
    return (type(rule), rule.name) if rule.is_named else rule.origin


def check_names(own: Sequence[Rule], tools: Sequence[Tool], known: Sequence[Tool]) -> None:
    """Refuses a rule that fits none of the tools which it is given for, or names an unknown one."""
    by_name = {tool.name: tool for tool in known}
    used = {rule for tool in tools for rule in _collect(own, tool, by_name)}
    for rule in own:
        if rule.arguments and rule not in used:
            wanted = " and ".join(rule.arguments)
            raise SetupError(f"Rule {rule.name}: no tool with a side effect has the argument {wanted}.")


def _collect(own: Sequence[Rule], tool: Tool, known: Mapping[str, Tool] | None) -> list[Rule]:
    if not all(isinstance(rule, Rule) for rule in tool.rules):
        raise SetupError(f"The rules of {tool.name} must come from toolrail.rules. Wrap a function in Check.")
    general = [rule for rule in own if tool.effect != "read" and rule.fits(tool)]
    rules: list[Rule] = list(dict.fromkeys([*tool.rules, *general]))
    for rule in rules:
        try:
            rule.check_setup(tool, known)
        except SetupError as error:
            raise SetupError(f"Rule {rule.name} of {tool.name}: {error}") from None
    return rules


def _told_apart(tool: str, rules: Sequence[Rule]) -> list[Rule]:
    """Numbers the rules that would share a name, since a person's yes waives a rule by its name."""
    seen: Counter[str] = Counter()
    distinct = []
    for rule in rules:
        seen[rule.name] += 1
        if seen[rule.name] > 1:
            if rule.is_named:
                raise SetupError(f"Two rules of {tool} have the name {rule.name!r}. Rename one.")
            rule = copy.copy(rule)
            rule.name = f"{rule.name} #{seen[rule.name]}"
        distinct.append(rule)
    return distinct
