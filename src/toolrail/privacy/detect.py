"""The built-in rules for emails, IBANs, cards and phone numbers.

Every rule reads a bounded stretch around the place where a value starts, and no match depends on an
earlier one. That keeps the time linear, and lets a stream be cut wherever `undecided_from` allows.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import filterfalse

from toolrail.privacy import phones
from toolrail.privacy.context import Label, key_label, label_before
from toolrail.privacy.escapes import ODD
from toolrail.privacy.spans import DASH, LETTER, SPACE, WORD, Span

_LOCAL = rf"[{WORD}.%+'’-]"
_LOCAL_BACKWARDS = re.compile(rf"{_LOCAL}{{0,63}}[{WORD}]")
_DOMAIN = re.compile(
    rf"@(?:[{WORD}.-]{{0,60}}?(?<![.][a-z]{{2}})(?<![.][a-z]{{3}})(?<![.])(?:\.\.\.|…)"  # cut short
    rf"|(?:[{LETTER}0-9][{LETTER}0-9-]{{0,62}}+\.){{1,5}}(?:xn--[a-z0-9-]{{2,20}}|[{LETTER}]{{2,24}}))"
)
# Matched against a whole address and the two characters after it.
_OF_A_MACHINE = re.compile(
    r".*(?<!\.com)(?<!\.org)(?<!\.net)\.(?:service|socket|target|timer|(?:auto)?mount|slice|scope|device|swap|path"
    r"|wants|requires|png|jpe?g|gif|svg|webp|[cm]?js|css|json|tgz|conf|log|lock)\0"  # a unit or a file
    r"|.*@v?[0-9]+\.[0-9]"  # a package's version
    r"|.*\0:[~/]|git@.*\0[:/]|git@git(?:hub|lab)\.com\0"  # a prompt or a remote
    r"|root@.*\.(?:local|localdomain|internal|lan)\0"  # a login
    r"|.*[0-9-].*@(?:openssh\.com|libssh\.org)\0"  # an SSH algorithm
)
_SCHEME = re.compile(r"(?<=ssh://)|(?<=git://)|(?<=ftp://)|(?<=rsync://)")

# Patterns open with a character class and look behind afterwards, since `re` then skips ahead in C.
_IBAN = re.compile(
    rf"[0-9](?<=[A-Za-z]{{2}}.)(?<![{LETTER}0-9]...)(?=([0-9](?:[{SPACE}{DASH}]{{0,2}}[A-Za-z0-9]){{11,31}}))"
)
_GAP = rf"(?:[{SPACE}]?[{DASH}/][{SPACE}]?|\)[{SPACE}{DASH}]?|[{SPACE}]?\(|[{SPACE}]{{1,2}}|\.)"
NUMBER = re.compile(
    rf"[0-9+(](?<![{WORD}+].)(?<![0-9][{DASH}./(].)"
    rf"(?!(?<=[0-9][{SPACE}][0-9])(?<![0-9]{{3}}..)[0-9]?[{SPACE}])"  # not amid a row such as "36 38 40 42"
    rf"(?=((?:(?<=\()\+)?(?:{_GAP}?[0-9]){{5,24}}+))"
)
_STOP = re.compile(rf"(?<=[0-9])(?:(?=[{SPACE}])|\Z)")
_GOES_ON = re.compile(rf"[{LETTER}0-9@]|[{DASH}_:][0-9]|,[0-9]{{2}}(?![0-9])|[{SPACE}]?[%€]")
_EXTENSION = re.compile(rf" ?(?:x|ext\.? ?)[0-9]{{1,6}}(?![{WORD}])")
_LABEL_AFTER = re.compile(
    rf"(?i)[ {DASH}(]{{1,3}}"
    rf"(?:mobile?|cell|fax|office|home|work|handy|festnetz|anrufen|erreichbar)(?![{WORD}])"
)
_NEXT_PHONE = re.compile(
    rf"(?:[^0-9]*+[0-9]){{9,15}}?(?=[{SPACE}/]++0[1-9][0-9]{{1,3}}[{SPACE}{DASH}/]++[0-9]{{3}})"
)
_PART_OF_ID = re.compile(rf"(?<=[{WORD}][{DASH}/])|(?<=[#$€£])|(?<=:[0-9]{{2}}:)")
_PREFIX = re.compile(rf"(?<![{WORD}])([A-Z]{{3,8}})[{DASH}]\Z")
_BLOCK_BEFORE = re.compile(rf"(?<=[0-9A-Z]{{4}}[{SPACE}])(?<=[0-9].)")
_BLOCK_AFTER = re.compile(rf"[{SPACE}][0-9]")
_COLUMNS = re.compile(rf"(?:[{SPACE}\t]{{1,16}}+[0-9][0-9.]{{0,15}}+){{0,3}}")
_SPACED = re.compile(rf"[1-9][0-9{SPACE}]+")

_CARD_GROUPS = re.compile(
    rf"\d{{4}}([{SPACE}{DASH}.]{{1,3}})(?:\d{{4}}\1\d{{4}}(?:\1\d{{1,4}}(?:\1\d{{1,3}})?)?|\d{{6}}\1\d{{4,5}})"
)
_JOINED_TO_EXPIRY = re.compile(
    rf"\d{{4}}(?:[{SPACE}{DASH}]?\d{{4}}){{3}}(?=[{DASH}/](?:0[1-9]|1[0-2])[{DASH}/]?(?:20)?[2-4]\d(?!\d))"
)
# The issuers' first digits, and their lengths.
_CARD_ISSUED = re.compile(r"(?:4\d|5\d|6\d|2[2-7]|35)\d{14}|(?:4\d|6\d|35)\d{17}|3[47]\d{13}|3[0689]\d{12}")

# An end of text that more text could turn into a match, or into a different one.
_REACH = 450
_UNDECIDED = re.compile(
    rf"(?:{_LOCAL}{{1,64}}+(?:@[{WORD}.-]{{0,350}}+:?)?"
    rf"|\[[A-Za-z0-9_]{{0,41}}+"
    rf"|(?<![{LETTER}0-9])[A-Za-z]{{2}}[0-9]{{2}}[A-Za-z0-9{SPACE}{DASH}]{{0,94}}+"
    rf"|[0-9+(][0-9+()./{SPACE}{DASH}]{{0,104}}+"
    rf"|[0-9+(]\+?(?:{_GAP}?[0-9]){{5,24}}+"
    rf"(?:[,:_][0-9]{{0,2}}|[ {DASH}(]{{0,3}}[{LETTER}]{{1,10}}\.? ?[0-9]{{0,6}})"
    rf")\Z"
)
# Most strings in a tool's result fail this test, or are a price or a time, and need no other.
_MAY_MATCH = re.compile(
    rf"[0-9@\\%&{ODD}](?:(?<=[@\\{ODD}])|(?<=%)[02-57]|(?<=&)[#nc]|(?<![{WORD}].)(?:[^{LETTER}0-9]{{0,3}}+[0-9]){{5}}"
    rf"|(?<=[A-Za-z]{{2}}[0-9])(?<![{LETTER}0-9]...)[0-9](?:[{SPACE}{DASH}]{{0,2}}[A-Za-z0-9]){{11}})"
)
_SIGN = re.compile(rf"[0-9@\\%&{ODD}]")
_HARMLESS = re.compile(
    r"[0-9]{1,9}\.[0-9]{1,2}"
    r"|(?:19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]"
    r"(?:T[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?(?:Z|[+-][0-9]{2}:[0-9]{2})?)?"
)


def with_signs(texts: Iterable[str]) -> Iterator[str]:
    """Those that have a digit, an @ or an escape. Nothing is found in the others."""
    return filter(_SIGN.search, texts)


def has_signs(text: str, start: int) -> bool:
    return _SIGN.search(text, start) is not None


def suspects(texts: Iterable[str]) -> set[str]:
    """Those in which `find` may find something. Far cheaper than asking it."""
    return set(filterfalse(_HARMLESS.fullmatch, filter(_MAY_MATCH.search, texts)))


def find(text: str, start: int, outer: Label, regions: tuple[str, ...]) -> list[Span]:
    """Every match from `start` on. They may overlap."""
    spans = list(_emails(text, start)) if "@" in text else []
    for match in _IBAN.finditer(text, start + 2):
        if span := _iban(text, match, outer):
            spans.append(span)
    for match in NUMBER.finditer(text, start):
        if span := _number(text, match.start(), match.end(1), outer, regions):
            spans.append(span)
    return spans


def undecided_from(text: str, start: int) -> int:
    """Whatever follows `text`, the matches that begin before this offset stay the same."""
    match = _UNDECIDED.search(text, max(start, len(text) - _REACH))
    return match.start() if match else len(text)


def _emails(text: str, start: int) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text, start):
        at, end = domain.span()
        if local := _LOCAL_BACKWARDS.match(text[max(at - 64, start) : at][::-1]):
            begin = at - local.end()
            if not (
                _OF_A_MACHINE.match(f"{text[begin:end]}\0{text[end : end + 2]}") or _SCHEME.match(text, begin)
            ):
                yield Span("email", begin, end)


@cache
def _iban_length(country: str) -> int:
    from stdnum import numdb

    structure = numdb.get("iban").info(country)[0][1].get("bban")
    return 4 + sum(map(int, re.findall(r"\d+", structure))) if structure else 0


def _iban(text: str, match: re.Match[str], outer: Label) -> Span | None:
    from stdnum.iso7064 import mod_97_10

    start = match.start() - 2
    length = _iban_length(text[start : start + 2].upper())
    places = [index for index in range(start, match.end(1)) if text[index].isalnum()][:length]
    if not length or len(places) < length or text[(end := places[-1] + 1) : end + 1].isalnum():
        return None
    iban = "".join(text[index] for index in places).upper()
    # A mistyped IBAN gives away as much as a right one.
    if mod_97_10.is_valid(iban[4:] + iban[:4]) or label_before(text, start, outer) == "iban":
        return Span("iban", start, end)
    return None


def _number(text: str, start: int, limit: int, outer: Label, regions: tuple[str, ...]) -> Span | None:
    """The card or phone number that the digit groups in `text[start:limit]` begin with."""
    if limit - start < 10 and text[start:limit].isdigit() and _follows_prefix(text, start):
        return None
    label = label_before(text, start, outer)
    if label == "id" and text[start:limit].isdigit():
        return None
    if text[start] == "(" and ")" not in text[start:limit]:
        return None  # the bracket is around the number, which gets its own turn
    if label is None and _PART_OF_ID.match(text, start):
        label = "id"
    ends = _ends(text, start, limit)
    if (label == "card" or text[start : start + 4].isdigit()) and (card := _card(text, start, ends, label)):
        return card
    if _BLOCK_BEFORE.match(text, start) and re.match(
        rf"[0-9]{{4}}[{SPACE}][0-9]{{4}}(?![0-9])", text[start:limit]
    ):
        return None
    return _phone(text, start, ends, label, regions)


def _card(text: str, start: int, ends: list[int], label: Label) -> Span | None:
    in_blocks = _BLOCK_BEFORE.match(text, start)
    if joined := _JOINED_TO_EXPIRY.match(text, start):
        ends = [*ends, joined.end()]
    # Three digits after sixteen are far more often a security code than the rest of the number.
    for end in sorted(ends, key=lambda end: not _is_usual_card(text[start:end])):
        # Part of a longer row of blocks, such as a tracking number, passes a checksum one time in ten.
        goes_on = _BLOCK_AFTER.match(text, end)
        inside = (in_blocks and goes_on) or (label == "id" and (in_blocks or goes_on))
        if (label == "card" or not inside or text[start:end].isdigit()) and is_card(text[start:end], label):
            return Span("card", start, end)
    return None


def _is_usual_card(text: str) -> bool:
    return len(phones.digits_of(text)) <= 16 and is_card(text, None)


def _follows_prefix(text: str, start: int) -> bool:
    """ORD-088412 is an id also after "call me about", or under the key "message". TEL-088412 is not."""
    prefix = _PREFIX.search(text, max(start - 9, 0), start)
    return prefix is not None and key_label(prefix[1]) != "phone"


def _ends(text: str, start: int, limit: int) -> list[int]:
    """Where a number could stop, longest first: another may follow it after a space."""
    ends = [stop.start() for stop in _STOP.finditer(text, start, limit)]
    if _GOES_ON.match(text, limit) and not _EXTENSION.match(text, limit):
        ends.pop()
    return ends[::-1]


def is_card(text: str, label: Label) -> bool:
    digits = phones.digits_of(text)
    if not 12 <= len(digits) <= 19:
        return False
    from stdnum import luhn

    grouped = _CARD_GROUPS.fullmatch(text) is not None
    if label == "card" and text[0].isdigit():
        return luhn.is_valid(digits) or (grouped and len(digits) == 16)  # mistyped, but a card all the same
    return (grouped or digits == text) and bool(_CARD_ISSUED.fullmatch(digits)) and luhn.is_valid(digits)


def _phone(text: str, start: int, ends: list[int], label: Label, regions: tuple[str, ...]) -> Span | None:
    # A lone digit after a space is a quantity far more often than the end of the number.
    ends = [end for end in ends if not (text[end - 2].isspace() and text[end - 1] != "0")]
    if label != "phone" and text[start].isdigit() and ends and _CARD_GROUPS.match(text, start, ends[0]):
        return None
    if ends and (first := _NEXT_PHONE.match(text, start, ends[0])):  # German numbers have no fixed length
        ends = [end for end in ends if end <= first.end()]
    if label != "phone":
        ends = [end for end in ends if not _is_in_a_table(text, start, end)]
    certain = (end for end in ends if phones.is_certain(text[start:end], label, regions))
    plausible = (
        end for end in ends if phones.is_plausible(text[start:end], _with_label_after(text, end, label))
    )
    if (end := next(certain, None) or next(plausible, None)) is None:
        return None
    extension = _EXTENSION.match(text, end)
    return Span("phone", start, extension.end() if extension else end)


def _with_label_after(text: str, end: int, label: Label) -> Label:
    return "phone" if label in (None, "maybe_phone") and _LABEL_AFTER.match(text, end) else label


def _is_in_a_table(text: str, start: int, end: int) -> bool:
    """Plain numbers with spaces between are columns if they are aligned, or if more stand beside them."""
    if not _SPACED.fullmatch(text, start, end) or text[start:end].isdigit():
        return False
    sides = (text[max(start - 48, 0) : start][::-1], text[end : end + 48])
    beside = [_COLUMNS.match(side)[0].split() for side in sides]  # type: ignore[index]  # it can match nothing
    shape = [len(group) for group in text[start:end].split()][:3]
    is_in_a_list = shape in ([len(n) for n in reversed(beside[0])], [len(n) for n in beside[1]])
    return "  " in text[start:end] or (len(beside[0]) + len(beside[1]) >= 3 and not is_in_a_list)
