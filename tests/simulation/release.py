"""What a story deploys. The application is built from it, and the judge reads the rules in force from it."""

import re
from dataclasses import dataclass, field, replace

from tests.simulation import policy

SHARING = ["the first tool", "an object", "the agent", "a name", "nobody"]
"""Who has a rule: only the first priced tool; all, which count together in three ways; or each its own."""


@dataclass(frozen=True)
class Release:
    """A host takes up the newest when it next starts."""

    tools: tuple[str, ...] = ()
    """The priced tools that the agent has beside the others, by their first names."""
    rules: dict[str, str] = field(default_factory=dict)
    """For each of `policy.RULES` that is on, who shares it."""
    gates: tuple[str, ...] = ()
    """The options "confirm" and "approval" of the priced tools."""
    defers: bool = False
    """The priced tools give a `Deferred`."""
    child: bool = False
    """The billing agent has the priced tools too."""
    branch: bool = False
    """Another agent serves some chats. It has only the first priced tool."""
    transaction: bool = False
    """`deps` is a transaction, and the bank acts when that commits."""
    prompt: int = 0
    without: str | None = None
    versions: dict[str, int] = field(default_factory=dict)
    renames: dict[str, int] = field(default_factory=dict)

    def with_entry(self, table, key, value):
        return replace(self, **{table: {**getattr(self, table), key: value}})

    def name_of(self, tool):
        return f"{tool}{self.renames.get(tool, '')}"

    def agent_of(self, chat):
        return "branch" if self.branch and chat in policy.BRANCH_CHATS else "bank"

    def priced(self, agent):
        return [it for it in self.tools[: 1 if agent == "branch" else None] if it != self.without]

    def pools(self, agent, tool):
        """For each rule of a tool, the tools that it counts together."""
        found = {}
        for rule, sharing in self.rules.items():
            tools = [it for it in self.priced(agent) if sharing != "the first tool" or it == self.tools[0]]
            if tool in tools:
                found[rule] = frozenset([tool] if sharing == "nobody" else tools)
        return found


def first_name(tool):
    """A tool that is renamed gets a number, as in "repay2"."""
    return re.sub(r"\d+$", "", tool)
