"""Which rules hold for which of an agent's tools."""

from collections.abc import Mapping, Sequence

from toolrail.errors import SetupError
from toolrail.rules.rule import Rule
from toolrail.tools import Tool


class RuleBook:
    """An agent's own rules and its tools', checked against the tools. `complete` says that all are known."""

    def __init__(self, own: Sequence[Rule], tools: Sequence[Tool], *, complete: bool) -> None:
        self._own = own
        self._by_tool = {tool.name: self._collect(tool) for tool in tools}
        named: Mapping[str, Tool] | None = {tool.name: tool for tool in tools} if complete else None
        for tool in tools:
            for rule in self.of(tool):
                try:
                    rule.check_setup(tool, named)
                except SetupError as error:
                    raise SetupError(f"Rule {rule.name} of {tool.name}: {error}") from None
        for rule in own:
            if complete and rule.arguments and not self._tools_with(rule):
                wanted = " and ".join(rule.arguments)
                raise SetupError(f"Rule {rule.name}: no tool with a side effect has the argument {wanted}.")

    def of(self, tool: Tool) -> Sequence[Rule]:
        return self._by_tool.get(tool.name, ())

    def pool(self, rule: Rule, tool: Tool) -> str:
        """Names the tools whose calls count together. A rule that several tools share counts them all."""
        return "*" if rule in self._own or self._tools_with(rule) > 1 else tool.name

    def _collect(self, tool: Tool) -> list[Rule]:
        if not all(isinstance(rule, Rule) for rule in tool.rules):
            raise SetupError(
                f"The rules of {tool.name} must come from toolrail.rules. Wrap a function in Check."
            )
        general = [rule for rule in self._own if tool.effect != "read" and rule.fits(tool)]
        return list(dict.fromkeys([*tool.rules, *general]))

    def _tools_with(self, rule: Rule) -> int:
        return sum(rule in rules for rules in self._by_tool.values())
