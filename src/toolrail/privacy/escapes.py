"""Reads through escapes and full-width characters, so that neither hides a value or becomes part of one."""

import html
import json
import re
from bisect import bisect_left, bisect_right

from toolrail.privacy.spans import Span

_ESCAPE = re.compile(
    r'\\(?:u[0-9a-fA-F]{4}|["\\/nrt])'
    r"|%(?:25)?(?i:0[9ad]|2[0-46-9a-f]|3[a-f]|40|[57][b-e])"  # punctuation, also when it was encoded twice
    r"|&(?:#0?(?:43|46|64)|#x(?i:2b|2e|40)|nbsp|commat);"
    # In a query, a plus between groups of digits is a space.
    r"|\+(?:(?<=[=+][0-9]{4}.)|(?<=[=+][0-9]{3}.)|(?<=\+[0-9]{2}.)|(?<=%2B[0-9].)|(?<=%2B[0-9]{2}.))"
)
_UNFINISHED = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?|%(?:25)?[0-7]?|&[#0-9a-zBE]{0,6})\Z")
_PLAIN = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # full width
    **{zero + n: ord("0") + n for zero in (0x660, 0x6F0, 0x966) for n in range(10)},  # Arabic, Devanagari
    **dict.fromkeys((0x2212, 0x30FC), ord("-")),
    **dict.fromkeys((*range(0x2000, 0x2009), 0x200A, 0x200B, 0x3000), ord(" ")),
}
ODD = "".join(map(chr, _PLAIN))
"""The characters that are read as plain ones."""
_ANY_ODD = re.compile(f"[{ODD}]")


def narrowed(text: str) -> str:
    """The text with plain characters for odd ones. Offsets stay the same."""
    return text if text.isascii() or not _ANY_ODD.search(text) else text.translate(_PLAIN)


class Unescaped:
    """A text with its escapes decoded, and the way between its offsets and the original's."""

    def __init__(self, raw: str, *, growing: bool = False) -> None:
        """With `growing`, an escape that the end of the text cuts short is left out."""
        self._raw_marks, self._marks = [0], [0]  # the offset just after each escape, in both texts
        text = raw
        if "\\" in raw or "%" in raw or "&" in raw or "+" in raw:
            text = _ESCAPE.sub(self._decode, raw)
            if growing and (rest := _UNFINISHED.search(raw, max(self._raw_marks[-1], len(raw) - 7))):
                text = text[: -len(rest[0])]
        self.text = narrowed(text)

    def _decode(self, escape: re.Match[str]) -> str:
        self._marks.append(self._marks[-1] + escape.start() - self._raw_marks[-1] + 1)
        self._raw_marks.append(escape.end())
        if escape[0] == "+":
            return " "
        if escape[0][0] == "%":
            return chr(int(escape[0][-2:], 16))
        return html.unescape(escape[0]) if escape[0][0] == "&" else str(json.loads(f'"{escape[0]}"'))

    def to_raw(self, offset: int) -> int:
        index = bisect_right(self._marks, offset) - 1
        return self._raw_marks[index] + offset - self._marks[index]

    def from_raw(self, offset: int) -> int:
        """An offset inside an escape moves to the escape's end."""
        return bisect_left(range(len(self.text)), offset, key=self.to_raw) if len(self._marks) > 1 else offset

    def raw_spans(self, spans: list[Span]) -> list[Span]:
        if len(self._marks) == 1:
            return spans
        return [Span(kind, self.to_raw(start), self.to_raw(end)) for kind, start, end in spans]
