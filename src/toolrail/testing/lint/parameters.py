"""Rules on input schemas that admit more than their tool means."""

import re
from collections.abc import Iterator

from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.stems import mentions, words
from toolrail.tools import Tool
from toolrail.tools.schemas import Place, normalised, types_of

_ITEM = r"""(?:'[^'\n]{1,40}'|"[^"\n]{1,40}"|`[^`\n]{1,40}`|[\w-]{1,40})"""
_LIST = re.compile(rf"(?<![\w-]){_ITEM}(?:(?:\s*,\s*(?:or\s+|and\s+)?|\s+or\s+|\s*\|\s*){_ITEM})+")
_CLOSED = re.compile(
    r"(?:\beither|\bone of(?: the following| these)?|\b(?:must|can|should) be"
    r"|\b(?:options|choices|values)(?: are)?)\s*:?\s*[(\[]?$",
    re.IGNORECASE,
)
_OPEN = re.compile(
    r"\b(?:such as|e\.?g\b|examples?|for instance|like|includ\w+|etc|format\w*)\b|\.\.\.", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\.)\.\s+|\n\n", re.IGNORECASE)
_TIGHT = ("enum", "const", "pattern", "format")


def loose_fields(tool: Tool) -> Iterator[Finding]:
    for path, place in fields_of(tool):
        if not _takes_any_text(place.child(0) if "array" in place.types else place):
            continue
        key = path.rpartition(".")[2]
        notes = [note for schema in place.schemas for note in _sentences(schema.get("description", ""))]
        notes += [note for note in _sentences(tool.description) if _is_about(note, key)]
        if choices := next(filter(None, map(_choices, notes)), None):
            yield Finding(
                "choices-without-enum",
                (tool.name,),
                f"`{path}` has its choices in prose, but the schema takes any text.",
                f"Make it Literal{choices!r}, or give it an enum.",
            )
        elif is_id(key):
            yield Finding(
                "id-without-pattern",
                (tool.name,),
                f"`{path}` is an id, but the schema takes any text.",
                "Give it a pattern, as in Annotated[str, Field(pattern=...)], so that a malformed id "
                "is refused before the tool runs.",
            )


def nothing_required(tool: Tool) -> Iterator[Finding]:
    root = Place.root(normalised(tool.input_schema))
    if not root.fields or any(part.get("required") or part.get("minProperties") for part in root.schemas):
        return
    # A search whose filters all have defaults was meant to work without them.
    defaults = (any("default" in part for part in field.schemas) for field in root.fields.values())
    if tool.effect != "read" or not all(defaults):
        yield Finding(
            "nothing-required",
            (tool.name,),
            "No parameter is required, so a call with no arguments is valid.",
            "Require what the tool cannot do without. In a read, give the rest defaults.",
        )


def is_id(name: str) -> bool:
    return words(name)[-1:] in (["id"], ["ids"], ["uuid"])


def fields_of(tool: Tool) -> Iterator[tuple[str, Place]]:
    """The path and the place of each field of a tool's input, at any depth."""
    return _fields(Place.root(normalised(tool.input_schema)), "", set())


def _fields(place: Place, prefix: str, seen: set[Place]) -> Iterator[tuple[str, Place]]:
    """Each field once, also in a recursive schema."""
    for key, field in (place.fields | place.child(0).fields).items():
        if field not in seen:
            seen.add(field)
            yield prefix + key, field
            yield from _fields(field, f"{prefix}{key}.", seen)


def _takes_any_text(place: Place) -> bool:
    limited = any(keyword in schema for schema in place.schemas for keyword in _TIGHT)
    return not limited and any("string" in types_of(schema) for schema in place.schemas)


def _sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def _is_about(sentence: str, key: str) -> bool:
    """Only if the list follows the name closely, since one sentence may speak of several parameters."""
    found = _LIST.search(sentence)
    return found is not None and mentions(" ".join(sentence[: found.start()].lower().split()[-5:]), key)


def _choices(sentence: str) -> list[str] | None:
    """A list that is given as complete. Examples are not, and "name or number" is no list of values."""
    if _OPEN.search(sentence):
        return None
    for match in _LIST.finditer(sentence):
        before, after = sentence[: match.start()].rstrip(), sentence[match.end() :].strip()
        items = [item for item in re.findall(_ITEM, match[0]) if item not in ("or", "and")]
        quoted = all(item[0] in "'\"`" for item in items)
        alone = before[-1:] in ("", ":", "(") and len(items) > 2 and " and " not in match[0]
        if (quoted and (" or " in match[0] or _CLOSED.search(before))) or (
            after[:1] in ("", ".", ")", "]", ";") and (alone or _CLOSED.search(before))
        ):
            return [item.strip("'\"`") for item in items]
    return None
