"""Rules on what tools may do, and on how they sit together."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from toolrail.rules import Rule
from toolrail.testing.lint.bounds import asks_a_person
from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.stems import meaning, mentions, stem, words
from toolrail.tools import Tool

MAX_TOOLS = 20
ALIKE = 0.7
"""The share of their words that two descriptions have in common, from which on they count as the same."""

_GRAVE = frozenset(
    words("refund reimburse cancel cancellation delete deletion remove erase purge destroy send resend")
)
_CHANGES = frozenset(words("cancel create delete destroy erase modify purge remove resend send update"))


def effects(tool: Tool, rules: Sequence[Rule]) -> Iterator[Finding]:
    name = words(tool.name)
    if tool.effect == "read":
        if name and name[0] in _CHANGES:
            yield Finding(
                "write-marked-read",
                (tool.name,),
                "It is named like a change, but declared a read: it is retried, and tests run it for real.",
                'If it changes anything, give it effect="write" or "idempotent". Otherwise rename it.',
            )
    elif not asks_a_person(tool, rules) and any(word.removesuffix("s") in _GRAVE for word in name):
        yield Finding(
            "missing-approval",
            (tool.name,),
            "It is named like something that cannot be undone, and runs without approval.",
            "Give it approval=True, or a function that picks the calls that a person must see.",
        )


def too_many(tools: Sequence[Tool]) -> Iterator[Finding]:
    count = sum(not tool.definition.get("defer_loading") for tool in tools)
    if count > MAX_TOOLS:
        yield Finding(
            "too-many-tools",
            (),
            f"Every request offers {count} tools, and there is no router.",
            f"Give the agent router=LocalRouter(), or keep it to {MAX_TOOLS} tools.",
        )


class _Sense(NamedTuple):
    tool: Tool
    name: set[str]
    plural: bool
    description: set[str]

    @classmethod
    def of(cls, tool: Tool) -> "_Sense":
        telling = [word for word in words(tool.name) if meaning(word) and not word.lstrip("v").isdigit()]
        plural = any(word.endswith("s") and stem(word) != word for word in telling)
        return cls(tool, meaning(" ".join(telling)), plural, meaning(tool.description))

    def stands_out_from(self, other: "_Sense") -> bool:
        """By a word in both its name and its description, as "enable" does from "disable"."""
        return bool((self.name & self.description) - other.name - other.description)


def confusable(tools: Sequence[Tool]) -> Iterator[Finding]:
    for one, other in combinations(map(_Sense.of, tools), 2):
        a, b = one.tool, other.tool
        cause = _likeness(one, other)
        if cause and not (mentions(a.description, b.name) or mentions(b.description, a.name)):
            yield Finding(
                "confusable-tools",
                (a.name, b.name),
                f"{a.name} and {b.name} have {cause}.",
                "Say in each description what sets it apart, and name the other. If you cannot, merge them.",
            )


def _likeness(one: _Sense, other: _Sense) -> str | None:
    if one.name and (one.name, one.plural) == (other.name, other.plural):
        return "names that mean the same"
    shared, every = one.description & other.description, one.description | other.description
    if shared and len(shared) >= ALIKE * len(every):
        distinct = one.stands_out_from(other) or other.stands_out_from(one)
        return None if distinct else "nearly the same description"
    return None
