"""Finds the values that a description says a tool returns. The rules are for English."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from toolrail.tools import Tool
from toolrail.tools.schemas import Place, normalised, subschemas

_QUOTED = r"""(?<!\w)["'`“‘][A-Za-z][\w -]{0,30}["'`”’](?!\w)"""
_ITEM = rf"(?:{_QUOTED}|(?<![\w-])(?!(?:or|and)\b)(?:(?:in|on|not) )?[A-Za-z][\w-]*(?![\w-]))"
_GLOSS = r"(?: \([^()]*\))?"
_LIST = re.compile(
    rf"{_ITEM}(?:{_GLOSS}, {_ITEM})*{_GLOSS},? or {_ITEM}"
    rf"|{_QUOTED}(?:{_GLOSS},?(?: and)? {_QUOTED})+"
    rf"|{_ITEM}(?: ?[|/] ?{_ITEM})+"
    rf"|{_ITEM}(?:, {_ITEM}){{2,}}"
    rf"|(?<=\(){_ITEM}, {_ITEM}(?=\))"
    rf"|{_QUOTED}"
    rf"|(?<=status to )[A-Za-z][\w-]*"
)
_LINK = r"is|are|be|will|can|may|becomes?|of|one|either|to|as|set|changed|which|field|now|always"
_SUBJECT = re.compile(rf"(\w+)[`'\"]?(?:[ ,]*(?:\b(?:{_LINK})\b|[:(=]))* *$")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+|\n\s*\n|\n(?=\s*[-*A-Z])")
_EXAMPLE = re.compile(r"(?i)\b(?:such as|e\.g|for example|example|like|including)\b[^.;]{0,40}$")
_CONDITION = re.compile(r"(?i)\b(?:if|when|unless|only|must|not|never|cannot|before|ask|requires?)\b[^,;]*$")
_STATED = re.compile(r"(?i)\b(?:as|to|is|be|becomes|returns?|with) $")
_OPEN_END = re.compile(r"(?i),? ?(?:etc|\.\.\.|…|and so on|(?:and|or) (?:more|others?))")


class Claim(NamedTuple):
    values: tuple[str, ...]
    subject: str
    """The word that the values are said of, which may be a field's name."""
    of_a_state: bool
    """It is quoted and worded as a state is, as in: marks it as `resolved`."""
    complete: bool
    """It reads as all the values that there are."""
    sentence: str


def spelt_plainly(text: str) -> str:
    """The same for "In progress" and IN_PROGRESS."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def descriptions(tool: Tool) -> list[str]:
    """The tool's own, and those of its result's fields, each after the field's name."""
    fields = (
        item for part in subschemas(tool.output_schema or {}) for item in part.get("properties", {}).items()
    )
    described = ((name, field.get("description")) for name, field in fields if isinstance(field, dict))
    return [tool.description, *(f"{name}: {text}" for name, text in described if text)]


def claims(tool: Tool, other_names: Collection[str]) -> Iterator[Claim]:
    """`other_names` are words that are known to be no values, such as the names of tools and fields."""
    inputs = _input_words(tool)
    names = {spelt_plainly(name) for name in (*other_names, "true", "false", "null")}
    sentences = (" ".join(part.split()) for text in descriptions(tool) for part in _SENTENCE_END.split(text))
    for match in (match for sentence in sentences for match in _LIST.finditer(sentence)):
        claim, before = _claim(match), match.string[: match.start()]
        plain = set(map(spelt_plainly, claim.values))
        about_input = plain <= inputs and not _speaks_of_results(before)
        if not (about_input or plain <= names or _EXAMPLE.search(before) or _CONDITION.search(before)):
            yield claim


def _claim(match: re.Match[str]) -> Claim:
    before, after = match.string[: match.start()], match.string[match.end() :]
    items = re.findall(_ITEM, re.sub(r" \([^()]*\)", "", match[0]))
    values = tuple(item.strip("\"'`“”‘’") for item in items)
    subject = _SUBJECT.search(before)
    return Claim(
        values,
        subject=spelt_plainly(subject[1]) if subject else "",
        of_a_state=values[0] != items[0] and bool(_STATED.search(before) or after.startswith(" means")),
        complete=len(values) > 1 and not _OPEN_END.match(after) and values[-1] not in ("etc", "other"),
        sentence=match.string,
    )


def _speaks_of_results(text: str) -> bool:
    return bool(re.search(r"(?i)\b(?:returns?|results?|gives?|gets?)\b", text))


def _input_words(tool: Tool) -> set[str]:
    """A description names the parameters and their choices far more often than the result's."""
    schema = normalised(tool.input_schema)
    choices = (value for part in subschemas(schema) for value in part.get("enum", ()))
    return {spelt_plainly(str(word)) for word in (*Place.root(schema).fields, *choices)}
