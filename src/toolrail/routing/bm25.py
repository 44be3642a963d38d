"""Ranking by shared words: BM25 over documents whose fields carry different weights."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import fmean

import snowballstemmer  # type: ignore[import-untyped]

# The textbook values: how soon a repeated term stops counting, and how much a long field is discounted.
SATURATION = 1.5
LENGTH_DISCOUNT = 0.75

_WORD = re.compile(r"\w\w+")
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")
# Requests are full of these and descriptions are not, so their rarity would pass for significance.
_STOP_WORDS = frozenset(
    _WORD.findall(
        "an and are as at be but by can could do does for from has have how if in into is it its me my "
        "of on or our please that the their them then there these they this to us was we were what when "
        "where which who will with would you your"
    )
)


class BM25:
    """Ranks documents by the words that they share with a query."""

    def __init__(
        self, documents: Sequence[Sequence[str]], weights: Sequence[float], terms: Callable[[str], list[str]]
    ) -> None:
        """Each document has one text for each of the `weights`."""
        self._terms = terms
        self._size = len(documents)
        frequencies: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for field, weight in enumerate(weights):
            counts = [Counter(terms(document[field])) for document in documents]
            usual_length = fmean([count.total() for count in counts if count] or [1])
            for position, count in enumerate(counts):
                discount = 1 - LENGTH_DISCOUNT + LENGTH_DISCOUNT * count.total() / usual_length
                for term, times in count.items():
                    frequencies[term][position] += weight * times / discount
        self._postings = {term: self._weigh(found) for term, found in frequencies.items()}

    def _weigh(self, found: dict[int, float]) -> list[tuple[int, float]]:
        rarity = math.log(1 + (self._size - len(found) + 0.5) / (len(found) + 0.5))
        return [(position, rarity * times / (times + SATURATION)) for position, times in found.items()]

    def scores(self, query: str) -> list[float]:
        scores = [0.0] * self._size
        for term in dict.fromkeys(self._terms(query)):
            for position, score in self._postings.get(term, ()):
                scores[position] += score
        return scores


def spaced(identifier: str) -> str:
    """`getPDFFile_v2` as `get PDF File v2`."""
    return _JOINT.sub(" ", identifier)


def stems(text: str) -> list[str]:
    return [_stem(word) for word in _words(text)]


@lru_cache(maxsize=10_000)
def _stem(word: str) -> str:
    # A stemmer must not be shared between threads, and a new one costs microseconds.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def fragments(text: str) -> list[str]:
    """Runs of four letters. They survive typos, compound words and the endings of other languages."""
    return [f" {word} "[start : start + 4] for word in _words(text) for start in range(len(word) - 1)]


def _words(text: str) -> list[str]:
    folded = spaced(unicodedata.normalize("NFKC", text)).casefold()
    return [word for word in _WORD.findall(folded) if word not in _STOP_WORDS]
