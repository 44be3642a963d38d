"""The rules' names, what they report, and how a report is silenced."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from toolrail.errors import SetupError
from toolrail.tools.problems import suggestion

Rule = Literal[
    "no-ownership-check",
    "missing-approval",
    "unbounded-write",
    "splittable-threshold",
    "write-marked-read",
    "confusable-tools",
    "unknown-tool",
    "too-many-tools",
    "name-style",
    "vague-description",
    "no-when-to-use",
    "choices-without-enum",
    "nothing-required",
    "id-without-pattern",
    "invented-tool",
    "iteration-limit",
]
RULES: tuple[Rule, ...] = get_args(Rule)


@dataclass(frozen=True)
class Finding:
    """Something that the lint points out."""

    rule: Rule
    tools: tuple[str, ...]
    """The names that it is about. Empty if it is about the whole agent."""
    message: str
    fix: str


class Silence(NamedTuple):
    """A rule that the user has turned off."""

    rule: str
    tool: str | None

    @classmethod
    def parse(cls, text: str, names: Collection[str]) -> "Silence":
        """`RULE` or `RULE:TOOL`. A misspelt one is refused, as it would seem to work while doing nothing."""
        rule, colon, tool = (part.strip() for part in text.partition(":"))
        if rule not in RULES:
            hint = suggestion(rule, RULES) or f" (the rules are {', '.join(RULES)})"
            raise SetupError(f"Cannot ignore {text!r}: there is no rule {rule!r}{hint}.")
        # Invented names come and go with the journal, so there is nothing to hold them against.
        if colon and tool not in names and not (tool and rule == "invented-tool"):
            raise SetupError(f"Cannot ignore {text!r}: there is no tool {tool!r}{suggestion(tool, names)}.")
        return cls(rule, tool or None)

    def covers(self, finding: Finding) -> bool:
        return finding.rule == self.rule and (self.tool is None or self.tool in finding.tools)


def gathered(findings: Iterable[Finding]) -> list[Finding]:
    """In the order of the rules, with the same finding on several tools told once."""
    tools: dict[Finding, dict[str, None]] = {}
    for finding in sorted(findings, key=lambda finding: RULES.index(finding.rule)):
        tools.setdefault(replace(finding, tools=()), {}).update(dict.fromkeys(finding.tools))
    return [replace(finding, tools=tuple(names)) for finding, names in tools.items()]
