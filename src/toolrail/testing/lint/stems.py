"""Names and descriptions as words, reduced so that different wordings of one thing compare equal."""

import re

# Scripts without spaces are counted two characters to the word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\W_]+")
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=...)(?:ies|ing|ed|es|e|y|(?<!s)s)$")
_LOOK_UP = re.compile(r"\b(look(?:s|ing)?)[ _-]up(?![a-z])", re.IGNORECASE)


def words(text: str) -> list[str]:
    return _WORD.findall(_JOINT.sub(" ", _LOOK_UP.sub("lookup", text)).casefold())


def stem(word: str) -> str:
    return _ENDING.sub("", word)


_ENGLISH = frozenset(words("the of to for and with from by its their this that is are it on or one all"))
_EMPTY = frozenset(
    map(
        stem,
        [
            *_ENGLISH,
            *words("a an about any as at be can given in into s some specific specified using will"),
            *words("data detail do does function handle helper info information manage perform process"),
            *words("record related stuff thing tool utility various"),
        ],
    )
)
_SYNONYMS = {
    stem(word): stem(group[0])
    for group in map(
        words,
        (
            "get fetch retrieve lookup find read load show view check obtain",
            "search query",
            "create add new make open",
            "update modify edit change set",
            "delete remove erase",
            "customer user client",
            "product item",
            "order purchase",
            "email mail",
        ),
    )
    for word in group
}


def meaning(text: str) -> set[str]:
    """The words that say something, with one spelling for each group of synonyms."""
    return {_SYNONYMS.get(root, root) for root in map(stem, words(text)) if root not in _EMPTY}


def is_english(text: str) -> bool:
    return not _ENGLISH.isdisjoint(words(text)) or bool(re.search(r"\ban? \w+\.", text))


def mentions(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None
