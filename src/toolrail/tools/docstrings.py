"""Splits a docstring into notes on parameters and a description, which keeps all that is no such note."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

_HEADING = r"(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters)"
_GOOGLE = re.compile(rf"^(?P<heading>{_HEADING}:[ \t]*\n)(?P<body>(?:[ \t]+.*\n|\n)*)", re.MULTILINE)
_NUMPY = re.compile(rf"^(?P<heading>{_HEADING}\n-+\n)(?P<body>(?:(?!.*\n-+\n).*\n)*)", re.MULTILINE)
_SPHINX = re.compile(r"^(?P<heading>)(?P<body>[:@](?:param|type) .*\n(?:[ \t]+.*\n)*)", re.MULTILINE)

# Each reads one entry. `kind` is where the style expects a type, though people write prose there too.
_NAMES = r"(?P<names>`*\w+`*(?:, *`*\w+`*)*)"
_GOOGLE_ENTRY = rf"(?:[-*] +)?{_NAMES} *(?:\((?P<kind>[^\n]*?)\))? *(?::|-+ )(?P<text>.*)"
_NUMPY_ENTRY = rf"{_NAMES} *(?::(?P<kind>[^\n]*))?\n(?P<text>.*)"
_SPHINX_PARAM = r"[:@]param +(?:(?P<kind>[^:\n]*?) +)??(?P<names>\w+) *:(?P<text>.*)"
_SPHINX_TYPE = r"[:@]type +(?P<names>\w+) *:(?P<kind>.*)(?P<text>)"
_STYLES = ((_GOOGLE, [_GOOGLE_ENTRY]), (_NUMPY, [_NUMPY_ENTRY]), (_SPHINX, [_SPHINX_PARAM, _SPHINX_TYPE]))

_TYPE_WORDS = (
    "str string int integer float number bool boolean list dict tuple set none optional required of or"
)


class Docstring:
    """A function's docstring: `description` is for the tool, and `notes` has the text for each parameter."""

    def __init__(self, text: str, hints: Mapping[str, Any], hidden: Collection[str]) -> None:
        """`hints` has the types of Claude's parameters. Entries on `hidden` parameters are left out."""
        self.notes: dict[str, str] = {}
        self._hints, self._hidden = hints, hidden
        text += "\n"
        for section, forms in _STYLES:
            text = section.sub(partial(self._take_notes, forms), text)
        self.description = text.strip()

    def _take_notes(self, forms: list[str], section: re.Match[str]) -> str:
        """Moves a section's entries into the notes, and returns what is left of it."""
        left = [entry for entry in _entries(section["body"]) if not self._take_note(forms, entry)]
        return section["heading"] + "".join(left) if "".join(left).strip() else ""

    def _take_note(self, forms: list[str], entry: str) -> bool:
        readings = (re.fullmatch(form, entry.lstrip(), re.DOTALL) for form in forms)
        found = next(filter(None, readings), None)
        if found is None:
            return False
        names = re.findall(r"\w+", found["names"])
        if not all(name in self._hints or name in self._hidden for name in names):
            return False
        for name in self._hints.keys() & names:
            kind, text = (found["kind"] or "").strip(), found["text"].strip()
            if _is_only_the_type(kind, self._hints[name]):
                kind = ""
            if kind and (text or name in self.notes):
                kind = f"({kind})"
            self.notes[name] = " ".join(f"{self.notes.get(name, '')} {text} {kind}".split())
        return True


def _entries(body: str) -> Iterator[str]:
    """Each line at the outermost indentation, together with the deeper lines below it."""
    entry = ""
    for line, dedented in zip(body.split("\n"), textwrap.dedent(body).split("\n"), strict=True):
        if dedented[:1].strip() and entry:
            yield entry
            entry = ""
        entry += line + "\n"
    yield entry.removesuffix("\n")


def _is_only_the_type(text: str, hint: Any) -> bool:
    return _words(text) <= _words(f"{_TYPE_WORDS} {hint!r}")


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+|[^\x00-\x7f]|[%$]", text.lower()))
