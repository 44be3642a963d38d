"""Which rules hold for which of an agent's tools."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence

from toolrail.errors import SetupError
from toolrail.rules.quotas import Quota
from toolrail.rules.rule import Rule
from toolrail.tools import Tool

_SHARED = "*"


class RuleBook:
    """The rules of each tool: its own, and those of its agent that fit it."""

    def __init__(self, own: Sequence[Rule], tools: Sequence[Tool]) -> None:
        given = {tool.name: _collect(own, tool, None) for tool in tools}
        holders: dict[Rule, set[str]] = {rule: set() for rule in own}
        for name, rules in given.items():
            for rule in rules:
                holders.setdefault(rule, set()).add(name)
        shared = {rule: names for rule, names in holders.items() if rule in own or len(names) > 1}
        _check_shared_counts(shared)

        self._by_tool = {name: _told_apart(name, rules) for name, rules in given.items()}
        self._shared = {
            named
            for name, rules in given.items()
            for rule, named in zip(rules, self._by_tool[name], strict=True)
            if rule in shared
        }

    def of(self, tool: Tool) -> Sequence[Rule]:
        """The tool's own rules, then the agent's. No two have the same name."""
        return self._by_tool.get(tool.name, ())

    def pool(self, rule: Rule, tool: Tool) -> str:
        """Names the tools whose calls count together. A rule that several tools share counts them all."""
        return _SHARED if rule in self._shared else tool.name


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


def _check_shared_counts(shared: Mapping[Rule, set[str]]) -> None:
    """A shared count is not known by its tools, so that adding a tool does not start it afresh."""
    counted: dict[str, set[str]] = {}
    for rule, tools in shared.items():
        if not isinstance(rule, Quota) or rule.is_named:
            continue
        if counted.setdefault(rule.counter(_SHARED), tools) != tools:
            raise SetupError(
                f"Two rules {rule.name} each count several tools, but not the same ones. "
                "Give one of them a name=, so that each has its own count."
            )
