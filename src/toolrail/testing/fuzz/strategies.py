"""Values that fit a JSON Schema, drawn with Hypothesis."""

import contextlib
import math
import re
from collections.abc import Callable
from datetime import UTC
from decimal import Decimal
from typing import Any

import hypothesis
from hypothesis import strategies as st

from toolrail.testing.fuzz.oddities import ODD_TEXTS
from toolrail.tools.schemas import Schema, compile_schema, normalised, referenced, types_of, without
from toolrail.tools.wire import merged

Values = st.SearchStrategy[Any]

_SPARSE_FROM = 4
"""From this depth on a value holds only what it must, so that a recursive schema ends."""
_MAX_DEPTH = 12
_TRIES = 5
_SCALARS = ["string", "integer", "number", "boolean", "null"]
_CHARACTERS = st.characters(codec="utf-8")
_LABEL = st.text("abcxyz019", min_size=1, max_size=8)
# Only names and addresses that are reserved and lead nowhere, since a read may try to reach them.
_FORMATS: dict[str, Values] = {
    "date": st.dates().map(lambda day: day.isoformat()),
    "date-time": st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.isoformat()),
    "time": st.times(timezones=st.just(UTC)).map(lambda time: time.isoformat()),
    "duration": st.builds("P{}DT{}M".format, st.integers(0, 999), st.integers(0, 999)),
    "uuid": st.uuids(version=4).map(str),
    "email": st.builds("{}{}@example.com".format, _LABEL, st.sampled_from(["", "+tag", ".o'neil"])),
    "hostname": _LABEL.map("{}.invalid".format),
    "uri": _LABEL.map("https://toolrail.invalid/{}".format),
    "ipv4": st.integers(0, 255).map("192.0.2.{}".format),
    "ipv6": st.integers(0, 0xFFFF).map("2001:db8::{:x}".format),
}
_SAME_FORMAT = {"uuid4": "uuid", "idn-email": "email", "idn-hostname": "hostname", "iri": "uri"}


def generate(schema: Schema, count: int, seed: int, *, complete: bool = False) -> list[Any]:
    """Up to `count` values, the simplest first. Where a schema is too intricate, some may miss it.

    `complete` ones have every optional field, and an item in every array.
    """
    found: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(_Builder(normalised({"type": "object", **schema}), complete).whole())
    def collect(value: Any) -> None:
        found.append(value)

    with contextlib.suppress(hypothesis.errors.Unsatisfiable):
        collect()
    return found


class _Builder:
    def __init__(self, root: Schema, complete: bool) -> None:
        self._root, self._complete = root, complete
        self._built: dict[tuple[str, int], Values] = {}

    def whole(self) -> Values:
        return _preferring(self._values(self._root, 0), compile_schema(self._root).is_valid)

    def _values(self, schema: Any, depth: int) -> Values:
        if schema is False or depth > _MAX_DEPTH:
            return st.nothing()
        schema = schema if isinstance(schema, dict) else {}
        key = (repr(schema), depth)
        if key not in self._built:
            self._built[key] = st.nothing()  # what a reference finds that leads only back to itself
            self._built[key] = self._build(schema, depth)
        return self._built[key]

    def _build(self, schema: Schema, depth: int) -> Values:
        if "$ref" in schema:
            return self._values(merged(referenced(schema, self._root), without(schema, "$ref")), depth)
        if parts := schema.get("allOf"):
            whole = without(schema, "allOf")
            for part in parts:
                whole = merged(whole, self._opened(part))
            return self._values(whole, depth)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                rest = without(schema, keyword)
                return st.one_of(
                    [self._values(merged(rest, self._opened(b)), depth) for b in schema[keyword]]
                )
        if "const" in schema or "enum" in schema:
            members = schema.get("enum", [schema.get("const")])
            return st.sampled_from(members) if members else st.nothing()
        return st.one_of([self._of_type(kind, schema, depth) for kind in types_of(schema) or _SCALARS])

    def _opened(self, part: Any) -> Schema:
        if not isinstance(part, dict):
            return {}
        return merged(referenced(part, self._root), without(part, "$ref")) if "$ref" in part else part

    def _of_type(self, kind: str, schema: Schema, depth: int) -> Values:
        match kind:
            case "object":
                return self._objects(schema, depth + 1)
            case "array":
                return self._arrays(schema, depth + 1)
            case "string":
                return _strings(schema)
            case "integer" | "number":
                return _numbers(schema, whole=kind == "integer")
        return st.booleans() if kind == "boolean" else st.none()

    def _objects(self, schema: Schema, depth: int) -> Values:
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        required = {key: self._values(fields.get(key, others), depth) for key in schema.get("required", ())}
        if depth > _SPARSE_FROM:
            return st.fixed_dictionaries(required)
        optional = {key: self._values(child, depth) for key, child in fields.items() if key not in required}
        if self._complete:
            required |= {key: optional.pop(key) for key in [*optional] if not optional[key].is_empty}
        declared = st.fixed_dictionaries(required, optional=optional)
        free = [({"pattern": key}, child) for key, child in schema.get("patternProperties", {}).items()]
        if others is not False and (isinstance(others, dict) or not (fields or free or depth == 1)):
            free.append((self._opened(schema.get("propertyNames")), others))
        entries = st.one_of(
            [
                st.tuples(self._values({"type": "string", **key}, depth), self._values(child, depth))
                for key, child in free
            ]
        )
        least = 0 if fields or not free else schema.get("minProperties", 0)
        extra = st.lists(entries, min_size=least, max_size=least + 3) if not entries.is_empty else st.just([])
        return st.builds(lambda known, more: {**dict(more), **known}, declared, extra)

    def _arrays(self, schema: Schema, depth: int) -> Values:
        first = [self._values(child, depth) for child in schema.get("prefixItems", ())]
        least = max(schema.get("minItems", 0) - len(first), 0)
        most = min(least + 4 * (depth <= _SPARSE_FROM), schema.get("maxItems", math.inf) - len(first))
        items = self._values(schema.get("items", schema.get("contains")), depth) if most > 0 else st.nothing()
        rest: Values = st.just([])
        if least <= min(most, 1000) and not items.is_empty:
            unique_by = repr if schema.get("uniqueItems") else None
            least = max(least, int(self._complete))
            rest = st.lists(items, min_size=least, max_size=int(most), unique_by=unique_by)
        return st.builds(lambda head, tail: [*head, *tail], st.tuples(*first), rest)


def _strings(schema: Schema) -> Values:
    least, most = int(schema.get("minLength", 0)), int(schema.get("maxLength", 10**6))
    if (name := _SAME_FORMAT.get(schema.get("format", ""), schema.get("format"))) in _FORMATS:
        return _FORMATS[name]
    if "pattern" in schema:
        # A pattern in a dialect that Python lacks is left to the examples and to chance.
        with contextlib.suppress(re.error):
            pattern = re.compile(schema["pattern"], re.ASCII)
            matches = st.from_regex(pattern, fullmatch=True, alphabet=_CHARACTERS)
            sized = matches.map(lambda text: text.ljust(least, text[-1:] or "a")[:most])
            return _preferring(sized, lambda text: bool(pattern.search(text)))
    texts = st.text(_CHARACTERS, max_size=40) | st.sampled_from(ODD_TEXTS)
    return texts.map(lambda text: text.ljust(least, "a")[:most])


def _numbers(schema: Schema, *, whole: bool) -> Values:
    if whole or "multipleOf" in schema:
        return _multiples(schema, Decimal(str(schema.get("multipleOf", 1))))
    low, high = _bounds(schema)
    if low is not None and high is not None and low > high:
        return st.nothing()
    floats = st.floats(
        None if low is None else float(low),
        None if high is None else float(high),
        exclude_min=low is not None and low != high and "exclusiveMinimum" in schema,
        exclude_max=high is not None and low != high and "exclusiveMaximum" in schema,
        allow_nan=False,
        allow_infinity=False,
    )
    # Amounts of money first, since few floats have only two decimal places.
    return _multiples(schema, Decimal("0.01")) | floats


def _multiples(schema: Schema, step: Decimal) -> Values:
    low, high = _bounds(schema)
    first = None if low is None else math.ceil(low / step)
    last = None if high is None else math.floor(high / step)
    if first is not None and schema.get("exclusiveMinimum") == float(first * step):
        first += 1
    if last is not None and schema.get("exclusiveMaximum") == float(last * step):
        last -= 1
    if first is not None and last is not None and first > last:
        return st.nothing()
    return st.integers(first, last).map(lambda n: n * int(step) if step == int(step) else float(n * step))


def _bounds(schema: Schema) -> tuple[Decimal | None, Decimal | None]:
    def given(*keywords: str) -> list[Decimal]:
        return [Decimal(str(schema[keyword])) for keyword in keywords if keyword in schema]

    return (
        max(given("minimum", "exclusiveMinimum"), default=None),
        min(given("maximum", "exclusiveMaximum"), default=None),
    )


def _preferring(values: Values, fits: Callable[[Any], bool]) -> Values:
    """Unlike a filter it never gives up: a value that just misses the schema is worth sending too."""

    @st.composite
    def best(draw: st.DrawFn) -> Any:
        for _ in range(_TRIES):
            if fits(value := draw(values)):
                break
        return value

    return best()
