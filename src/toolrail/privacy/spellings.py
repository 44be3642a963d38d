"""Other ways to write a known name or address: without accents, abbreviated, or in another order."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, product

BETWEEN_WORDS = frozenset("-‐‑–'’.,")
"""People put these between the words of a value, or leave them out."""
_MOST = 200  # spellings of one value

_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_WITHOUT_STROKES = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
_ACCENTS = re.compile("[\u0300-\u036f]")

_ALIKE = [
    *("strasse str", "platz pl", "gasse g", "straat str", "street st str", "saint sankt st"),
    *("road rd", "avenue ave av", "avenida av avda", "boulevard blvd bd", "drive dr", "lane ln", "court ct"),
    *("place pl", "square sq", "terrace ter", "highway hwy", "parkway pkwy", "crescent cres", "circle cir"),
    *("rue r", "calle c", "ulica ul", "apartment apt", "suite ste", "floor fl", "mount mt", "fort ft"),
    *("north n", "south s", "east e", "west w", "junior jr", "senior sr"),
]
_OTHER_FORMS = {
    word: [other for line in _ALIKE if word in line.split() for other in line.split()]
    for word in " ".join(_ALIKE).split()
}
_STREET = "strasse|straat|str|platz|gasse|weg|allee"  # these are joined to its name, or not
_PIECE = re.compile(rf"[0-9]+|[^0-9]+?(?=(?:{_STREET})(?![^0-9]))|[^0-9]+")


def of_word(word: str) -> list[str]:
    """A lower-case word as it is typed without accents: "müller" as "mueller" and as "muller"."""
    if word.isascii():
        return [word]
    forms = (it.translate(_WITHOUT_STROKES) for it in (word.translate(_SPELT_OUT), word))
    bare = (unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", it))) for it in forms)
    return list(dict.fromkeys(it or word for it in bare))


def as_typed(tokens: Sequence[str]) -> list[list[str]]:
    """The same tokens with all their umlauts spelt out, and with none."""
    return [[of_word(token)[way] for token in tokens] for way in (0, -1)]


def of_value(tokens: Sequence[str]) -> Iterator[list[str]]:
    """The tokens of each spelling. A word that stands alone is never abbreviated: "Lane" is not "ln"."""
    yield from as_typed(tokens)
    choices: list[Sequence[str]] = []
    for before, token in pairwise(["", *tokens]):
        if token in BETWEEN_WORDS:
            continue
        for index, piece in enumerate(_PIECE.findall(token) if len(tokens) > 1 else [token]):
            may_join = index > 0 or before in BETWEEN_WORDS - {",", "."} or _are_joined(before, piece)
            abbreviations = _OTHER_FORMS.get(piece, []) if len(tokens) > 1 else []
            choices += [[" ", ""] if may_join and choices else [" "], abbreviations or of_word(piece)]
    for spelling in islice(product(*choices), _MOST) if choices else ():
        yield "".join(spelling).split()


def _are_joined(before: str, word: str) -> bool:
    """As in "Berliner Strasse 12 a", where each space may be left out."""
    if word.isdigit():
        return bool(re.search(f"(?:{_STREET})$", before))
    return bool(re.fullmatch(_STREET, word)) or (before.isdigit() and len(word) == 1 and word.isascii())


def of_name(tokens: Sequence[str]) -> Iterator[list[str]]:
    """A name with its surname first, with an initial, or without its title and other given names."""
    words = [it for it in tokens if it.isalpha() and len(it) > 1]
    for index, given in enumerate(words[:-1]):
        surname = words[-1]
        yield from (words[index:], [given, surname], [surname, given])
        yield from ([given[0], ".", surname], [given, surname[0], "."])
        if given[0] not in "aeiouy":  # "a brown dog" is not Anna Brown
            yield [given[0], surname]
