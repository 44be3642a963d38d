"""Reads through JSON and URL escapes, so that an escape neither hides a value nor becomes part of one."""

import json
import re
from bisect import bisect_left, bisect_right
from urllib.parse import unquote

from toolrail.privacy.spans import Span

_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/nrt])|%(?:40|2[0Bb])')
_UNFINISHED = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?|%[24]?)\Z")


class Unescaped:
    """A text with its escapes decoded, and the way between its offsets and the original's."""

    def __init__(self, raw: str, *, growing: bool = False) -> None:
        """With `growing`, an escape that the end of the text cuts short is left out."""
        self.text = raw
        self._raw_marks, self._marks = [0], [0]  # the offset just after each escape, in both texts
        if "\\" not in raw and "%" not in raw:
            return
        self.text = _ESCAPE.sub(self._decode, raw)
        if growing and (rest := _UNFINISHED.search(raw, max(self._raw_marks[-1], len(raw) - 5))):
            self.text = self.text[: -len(rest[0])]

    def _decode(self, escape: re.Match[str]) -> str:
        self._marks.append(self._marks[-1] + escape.start() - self._raw_marks[-1] + 1)
        self._raw_marks.append(escape.end())
        return unquote(escape[0]) if escape[0][0] == "%" else str(json.loads(f'"{escape[0]}"'))

    def to_raw(self, offset: int) -> int:
        index = bisect_right(self._marks, offset) - 1
        return self._raw_marks[index] + offset - self._marks[index]

    def from_raw(self, offset: int) -> int:
        """An offset inside an escape moves to the escape's end."""
        return bisect_left(range(len(self.text)), offset, key=self.to_raw) if len(self._marks) > 1 else offset

    def raw_spans(self, spans: list[Span]) -> list[Span]:
        return [Span(kind, self.to_raw(start), self.to_raw(end)) for kind, start, end in spans]
