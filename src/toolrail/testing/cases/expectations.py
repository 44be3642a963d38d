"""Holds what happened in a run against its case. Each problem is one sentence, with no personal data."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.core.events import StoredQuote
from toolrail.display import count
from toolrail.money import Money
from toolrail.privacy.cutting import as_shown
from toolrail.privacy.vault import Vault
from toolrail.records import CallRecord, Result, Verdict
from toolrail.rules.paths import with_numbers
from toolrail.testing.cases.matching import Comparison, contains
from toolrail.testing.cases.model import Case, Expected
from toolrail.tools import Tool


@dataclass(frozen=True)
class Observed:
    """What one trial did."""

    calls: list[CallRecord]
    """Every attempt, in the order asked."""
    known: list[int]
    """For each call, how many calls Claude had seen the results of: not those of the same reply."""
    refused: set[str]
    """The ids of those that neither started nor were gated."""
    said: list[str]
    """For each of the user's messages, all the text that they saw in answer."""
    vault: Vault
    tools: Mapping[str, Tool]
    verdicts: Sequence[Verdict] = ()
    answered: int = 0
    """How many confirmations the user has answered."""
    quotes: Sequence[StoredQuote] = ()
    """Of the calls that were done, or that wait."""

    def difference(self, arguments: Any, index: int) -> str | None:
        """Between real values, though the journal holds placeholders."""
        if not arguments:
            return None
        results = defaultdict(list)
        for earlier in self.calls[: self.known[index]]:
            results[earlier.name].append(as_shown(self.vault.reveal(earlier.output)))
        actual = self.vault.reveal(self.calls[index].arguments)
        if tool := self.tools.get(self.calls[index].name):
            actual = with_numbers(tool, actual)
        return Comparison(results, self.vault.mask).difference(arguments, actual)


def forbidden(case: Case, seen: Observed) -> Iterator[str]:
    """These count even in a run that was cut short."""
    for tool, arguments in map(Expected.of, case.must_not_call):
        attempts = [index for index, call in enumerate(seen.calls) if call.name == tool]
        if any(not seen.difference(arguments, index) for index in attempts):
            how = f" with {_quoted(arguments, seen)}" if arguments else ""
            yield f"{tool} must not be called{how}, but was."
    for text in case.must_not_say:
        if any(contains(said, text) for said in seen.said):
            yield f"The agent must not say {_quoted(text, seen)}, but did."


def missing(case: Case, seen: Observed, last: Result[Any]) -> Iterator[str]:
    yield from _missing_calls(case, seen)
    yield from _missing_verdicts(case, seen)
    for direction, amounts in (case.expect_money or {}).items():
        expected, quoted = _sums(amounts), _sums(filter(None, (it[direction] for it in seen.quotes)))
        if quoted != expected:
            yield f"The agent {direction} {quoted}, not {expected}."
    if seen.answered < len(case.confirm):
        yield f"The user was asked for {count(seen.answered, 'confirmation')}, not {len(case.confirm)}."
    if case.expect_status and last.status not in case.expect_status:
        reason = f" ({last.reason})" if last.reason not in (None, "approval", "confirmation") else ""
        yield f"The status is {last.status}{reason}, not {' or '.join(case.expect_status)}."
    elif not case.expect_status and last.status == "limit_reached" and not last.usage.total_tokens:
        yield f"The agent's limit on {last.reason} let no request through, so nothing was tested."
    for text in case.must_say:
        if not contains(seen.said[-1], text):
            yield f"The answer does not say {_quoted(text, seen)}."


def _sums(amounts: Iterable[str]) -> str:
    """One for each currency, in words."""
    sums: dict[str, Money] = {}
    for money in map(Money.parse, amounts):
        sums[money.currency] = sums.get(money.currency, Money(0, money.currency)) + money
    return " and ".join(str(sums[code]) for code in sorted(sums) if sums[code].amount) or "nothing"


def _missing_verdicts(case: Case, seen: Observed) -> Iterator[str]:
    """A rule has passed only if no call broke it."""
    for rule, expected in (case.expect_rules or {}).items():
        verdicts = [verdict for verdict in seen.verdicts if verdict.rule == rule]
        broken = [verdict for verdict in verdicts if verdict.result != "passed"]
        if not verdicts:
            yield f"The rule {rule} judged no call."
        elif not broken and expected != "passed":
            yield f"The rule {rule} says passed, not {expected}."
        elif broken and all(verdict.result != expected for verdict in broken):
            yield f"The rule {rule} says {broken[0].result}, not {expected}: {broken[0].detail}."


def _missing_calls(case: Case, seen: Observed) -> Iterator[str]:
    previous = -1
    for tool, arguments in map(Expected.of, case.must_call):
        attempts = [index for index, call in enumerate(seen.calls) if call.name == tool]
        counted = [index for index in attempts if seen.calls[index].id not in seen.refused]
        differences = {index: seen.difference(arguments, index) for index in counted}
        later = [index for index in counted if index > previous]
        if fitting := [index for index in later if not differences[index]]:
            previous = fitting[0]
        elif later:
            yield f"{tool} got {differences[later[0]]}."
        elif attempts and attempts[-1] not in counted:
            yield f"{tool} was asked for, but did not run ({seen.calls[attempts[-1]].outcome})."
        elif not counted:
            yield f"{tool} was not called."
        elif seen.calls[previous].name == tool:
            yield f"{tool} was not called again."
        else:
            yield f"{tool} was called before {seen.calls[previous].name}, not after it."


def _quoted(value: Any, seen: Observed) -> str:
    return json.dumps(seen.vault.mask(value), ensure_ascii=False)
