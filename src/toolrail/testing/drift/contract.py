"""Holds outputs against a tool's output schema."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolrail.privacy import placeholders
from toolrail.testing.drift.samples import Path, Sample, field_name, leaves
from toolrail.tools import Tool
from toolrail.tools.problems import schema_problems
from toolrail.tools.schemas import Place, compile_schema, normalised

_PROBLEM = re.compile(
    r"(?:`(?P<field>[^`]+)`|The result) (?P<rule>.+?)(?:, not (?P<value>.+?))?(?: \(did .*\))?"
)
_NEXT_PROBLEM = re.compile(r"; (?=`|The result |and more)")


class Breach(NamedTuple):
    path: Path
    rule: str
    value: str | None
    """As it was shown: JSON, or words such as "an object"."""

    @property
    def field(self) -> str:
        return field_name(self.path)

    @property
    def text(self) -> str | None:
        """The value, if it was a string."""
        try:
            return str(json.loads(self.value)) if self.value and self.value[0] == '"' else None
        except ValueError:
            return None


class Contract:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._validator = compile_schema(tool.output_schema or {})
        self._root = Place.root(normalised(tool.output_schema or {}))

    def breaches(self, sample: Sample) -> Iterator[Breach]:
        return _parsed(sample.rejection) if sample.rejection else self._check(sample.output)

    def is_mended(self, breach: Breach) -> bool:
        """Whether today's schema lists the value that an earlier one refused."""
        schemas = self._root.at(breach.path).schemas
        return breach.text is not None and any(
            breach.text in s.get("enum", [s.get("const")]) for s in schemas
        )

    def _check(self, output: Any) -> Iterator[Breach]:
        # What the journal holds in place of personal data fits no format or pattern.
        hidden = {path for path, value in leaves(output) if isinstance(value, str) and _is_hidden(value)}
        problems = [
            problem
            for problem in schema_problems(self._validator.iter_errors(output), self._root)
            if problem.path not in hidden
        ]
        if problems and not self._accepts(output):
            for problem in problems:
                yield from (b._replace(path=problem.path) for b in _parsed(f"The result {problem.text}"))

    def _accepts(self, output: Any) -> bool:
        """A return type is more lenient than its published schema, as about time zones."""
        try:
            self._tool.check_result(output)
        except Exception:  # also from the user's validators
            return False
        return True


def _is_hidden(text: str) -> bool:
    return bool(placeholders.EXACT.search(text))


def _parsed(cause: str) -> Iterator[Breach]:
    """Reads the sentence that `check_result` wrote."""
    for part in _NEXT_PROBLEM.split(cause.removesuffix(".")):
        if match := _PROBLEM.fullmatch(part):
            steps = re.findall(r"\[([0-9]+)\]|([^.\[]+)", match["field"] or "")
            yield Breach(tuple(key or int(index) for index, key in steps), match["rule"], match["value"])
        elif part != "and more":
            yield Breach((), f"could not be used: {part}", None)
