"""Values that the application itself supplies. A made-up id seldom gets past "no such order"."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from toolrail.testing.cases.model import Case, Expected
from toolrail.testing.fuzz.edits import parts
from toolrail.tools import Tool
from toolrail.tools.schemas import Place, compile_schema, normalised

IDENTIFIER = re.compile(r"(?<![\w@.-])#?(?=[\w-]*[0-9]{3})[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*(?![\w@]|[.,]\d)")
"""A word with three digits in a row, such as ORD-088412."""

_QUOTED = re.compile(r"""(?<!\w)['"`]([^'"`\n]{1,80})['"`]""")
_PER_FIELD = 8


def known_values(tool: Tool, cases: Sequence[Case]) -> dict[str, list[Any]]:
    """For each parameter, values from the cases, the examples and the descriptions that fit its schema."""
    schema = normalised(tool.input_schema)
    expected = (Expected.of(item).arguments for case in cases for item in case.must_call)
    given = [*expected, *tool.input_examples]
    said = [text for case in cases for _, text in parts(list(case.messages)) if isinstance(text, str)]
    ids = [word for text in said for word in IDENTIFIER.findall(text)]
    known = {}
    for key, place in Place.root(schema).fields.items():
        is_id = key.lower().endswith("id") or any("pattern" in part for part in place.schemas)
        candidates = [*(a[key] for a in given if key in a), *(ids if is_id else ()), *_documented(place)]
        validator = compile_schema({"anyOf": place.schemas[:1] or [True], "$defs": schema.get("$defs", {})})
        known[key] = _distinct(filter(validator.is_valid, candidates))[:_PER_FIELD]
    return {key: values for key, values in known.items() if values}


def _documented(place: Place) -> Iterator[Any]:
    for schema in place.schemas:
        yield from schema.get("examples", ())
        yield from _QUOTED.findall(schema.get("description", ""))
        yield from IDENTIFIER.findall(schema.get("description", ""))


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
