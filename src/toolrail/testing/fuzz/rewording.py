"""Odd ways to write a case's message."""

import random
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from toolrail.testing.fuzz.known import IDENTIFIER
from toolrail.testing.fuzz.oddities import full_width

Oddity = Literal["emoji", "id-format", "mixed-languages"]

_EMOJI = ("😀", "😡😡", "🙏🏽", "📦", "👩\u200d💻", "❤️", "🇩🇪")
# None asks for anything, so the case's own expectations still hold.
_FRAMES = (
    "Hola, buenas tardes. {} Muchas gracias.",
    "Guten Tag, entschuldigen Sie mein Englisch. {} Vielen Dank!",
    "こんにちは。{} よろしくお願いします。",
    "مرحبا {} شكرا",
    "Здравствуйте! {} Спасибо.",
    "नमस्ते, {} धन्यवाद",
)
_WORDS = {
    "my": ("mi", "mein", "mon"),
    "order": ("pedido", "Bestellung", "注文"),
    "please": ("por favor", "bitte", "s'il vous plaît"),
    "where": ("dónde", "wo", "où"),
    "and": ("y", "und", "et"),
}
_WRONG_IDS: tuple[Callable[[str], str], ...] = (
    lambda id: re.sub(r"[-_#]", " ", id).strip().lower(),
    lambda id: re.sub(r"^\D+", "#", id),
    lambda id: id[:-1],
    lambda id: id.replace("0", "O").replace("1", "l"),
    full_width,
)


class Rewording(NamedTuple):
    oddity: Oddity
    text: str


def reworded(text: str, chance: random.Random) -> Iterator[Rewording]:
    words = text.split(" ")
    words.insert(chance.randrange(len(words)), chance.choice(_EMOJI))
    yield Rewording("emoji", " ".join(words) + chance.choice(_EMOJI))

    wrong = [_with_wrong_ids(text, spoil) for spoil in _WRONG_IDS]
    if wrong := [changed for changed in wrong if changed != text]:
        yield Rewording("id-format", chance.choice(wrong))

    mixed = (chance.choice(_WORDS.get(word.lower(), [word])) for word in text.split(" "))
    yield Rewording("mixed-languages", chance.choice(_FRAMES).format(" ".join(mixed)))


def _with_wrong_ids(text: str, spoil: Callable[[str], str]) -> str:
    # A short number is more likely an amount or a year.
    return IDENTIFIER.sub(lambda id: id[0] if id[0].isdigit() and len(id[0]) < 5 else spoil(id[0]), text)
