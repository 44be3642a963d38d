"""Gathers the evidence for each tool, and says where it contradicts the definition."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from toolrail.testing.drift.claims import Claim, claims, descriptions, spelt_plainly
from toolrail.testing.drift.contract import Contract
from toolrail.testing.drift.samples import Sample, field_name, leaves
from toolrail.tools import Tool

MAX_CHOICES = 20
"""A field with more values than this holds data, not a choice."""

_CHOICE = re.compile(r"[A-Za-z]+(?:[ _-][A-Za-z]+){0,2}")
_STATES = ("status", "state", "")
"""Where a quoted value belongs if nothing says so. The empty name is a result that is one word."""
_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    tool: str
    kind: Literal["schema", "description"]
    field: str
    """Empty for the result as a whole."""
    message: str
    sources: tuple[str, ...]
    """A few of the outputs that show it."""


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    sources: dict[str, str] = field(default_factory=dict)

    def add(self, value: str, source: str) -> None:
        if value in self.counts or len(self.counts) <= MAX_CHOICES:
            self.counts[value] += 1
            self.sources[value] = source

    def examples(self, values: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.sources[value] for value in values))[:_EXAMPLES]


def find_drift(tools: Iterable[Tool], samples: Iterable[Sample]) -> list[Finding]:
    """Samples of other tools are passed over."""
    evidence = {tool.name: _Evidence(tool) for tool in tools}
    for sample in samples:
        if sample.tool in evidence:
            evidence[sample.tool].add(sample)
    return [finding for one in evidence.values() for finding in one.findings(list(evidence))]


class _Evidence:
    def __init__(self, tool: Tool) -> None:
        self._tool, self._contract = tool, Contract(tool)
        self._outputs = 0
        self._breaches: defaultdict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._breaking: Counter[tuple[str, str]] = Counter()
        self._choices: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._keys: set[str] = set()

    def add(self, sample: Sample) -> None:
        self._outputs += 1
        breaches = list(self._contract.breaches(sample))
        standing = [breach for breach in breaches if not self._contract.is_mended(breach)]
        for breach in standing:
            self._breaches[breach.field, breach.rule].add(breach.value or "", sample.source)
        self._breaking.update({(breach.field, breach.rule) for breach in standing})

        values = [(b.path, b.text) for b in breaches] if sample.rejection else list(leaves(sample.output))
        self._keys.update(
            key for path, _ in values for key in path if isinstance(key, str) and key.isidentifier()
        )
        for name, value in {(field_name(path), v): None for path, v in values if isinstance(v, str)}:
            if _CHOICE.fullmatch(value):
                self._choices[name].add(value, sample.source)

    def findings(self, tool_names: list[str]) -> Iterator[Finding]:
        for (name, rule), tally in self._breaches.items():
            values = [value for value, _ in tally.counts.most_common(_EXAMPLES)]
            instead = f", with {', '.join(values)}" if any(values) else ""
            count = f"{self._breaking[name, rule]} of {self._outputs}"
            message = f"{_called(name)} {rule}. Outputs that break this: {count}{instead}."
            yield Finding(self._tool.name, "schema", name, message, tally.examples(values))
        for claim in claims(self._tool, [*tool_names, *self._keys]):
            yield from self._contradictions(claim)

    def _contradictions(self, claim: Claim) -> Iterator[Finding]:
        described = f" {spelt_plainly(' '.join(descriptions(self._tool)))} "
        for name in self._fields_of(claim):
            tally = self._choices[name]
            seen = set(map(spelt_plainly, tally.counts))
            unseen = [value for value in claim.values if not any(_has(s, value) for s in seen)]
            unnamed = [v for v, _ in tally.counts.most_common() if f" {spelt_plainly(v)} " not in described]
            # A value that never came up proves nothing by itself: it may be rare.
            if unnamed and (unseen or claim.complete):
                said = ", ".join(f"{json.dumps(v)} in {tally.counts[v]}" for v in unnamed[:5])
                never = f", and never {' or '.join(map(json.dumps, unseen))}" if unseen else ""
                message = (
                    f"{_called(name)} is {said} of {self._outputs} outputs{never}. "
                    f"The description says: {claim.sentence}"
                )
                yield Finding(self._tool.name, "description", name, message, tally.examples(unnamed))

    def _fields_of(self, claim: Claim) -> list[str]:
        """The field that the claim names, or else one that has its values; of several, the outermost."""
        choices = {name: tally for name, tally in self._choices.items() if len(tally.counts) <= MAX_CHOICES}
        wanted = set(map(spelt_plainly, claim.values))
        sharing = [n for n, tally in choices.items() if wanted & set(map(spelt_plainly, tally.counts))]
        named = [n for n in choices if claim.subject and claim.subject in (_last_key(n), _last_word(n))]
        states = [n for n in choices if claim.of_a_state and _last_word(n) in _STATES]
        found = [n for n in named if n in sharing] or named or sharing or states
        return sorted(found, key=lambda name: name.count(".") + name.count("["))[:1]


def _has(seen: str, value: str) -> bool:
    """Of an unquoted "awaiting payment", only one word is taken for the value."""
    return f" {spelt_plainly(value)} " in f" {seen} "


def _last_key(name: str) -> str:
    return spelt_plainly(name.rpartition(".")[2])


def _last_word(name: str) -> str:
    return _last_key(name).rpartition(" ")[2]


def _called(name: str) -> str:
    return f"`{name}`" if name else "The result"
