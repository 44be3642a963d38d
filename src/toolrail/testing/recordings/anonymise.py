"""Puts stand-ins in the place of everything personal in a recording."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from toolrail.core.vocabulary import Secret
from toolrail.privacy import Redactor, cards, placeholders
from toolrail.privacy.marks import Marked
from toolrail.privacy.vault import Vault
from toolrail.testing.recordings.format import Recording
from toolrail.testing.recordings.standins import stand_in

_CONTENT = ("user", "data", "content", "message", "text", "arguments", "result", "error", "reason")
"""The fields of a recording that hold what people, tools or the model wrote."""
_NAMES_A_USER = re.compile(r"(?i)user|customer|account|member|owner|client|^id$")
_NAMES_A_CREDENTIAL = re.compile(
    r"(?i)(token|secret|password|passphrase|authorization|cookie|credential|jwt"
    r"|(api|access|secret|private|signing)[-_ ]?key)s?$"
)
_OWN_NUMBER = 6
"""With this many digits, a number in a text is hardly an amount."""


class Anonymiser:
    """For one conversation: a value has the same stand-in throughout it."""

    def __init__(
        self,
        redactor: Redactor,
        secrets: Iterable[Secret] = (),
        *,
        public: frozenset[str] = frozenset(),
        format_words: Collection[str] = (),
    ) -> None:
        self._vault = Vault(redactor, "", public)
        self._secrets = list(secrets)
        self._vault.load(self._secrets)
        self._format_words = format_words
        self._stand_ins: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._taken: set[str] = set()

    def anonymise(self, recording: Recording, *, conversation: str = "") -> Recording:
        """`conversation` is its id, which tools may have quoted."""
        data = recording.model_dump()
        for _ in range(2):  # what is learnt late in a conversation may also stand early in it
            data = _each_content(data, lambda value, key: self._vault.redact(value, _credentials(value, key)))
        ids = {"user": data["user"] or "", "conversation": conversation if len(conversation) >= 8 else ""}
        entries = {entry.placeholder: entry for entry in (*self._secrets, *self._vault.unsaved)}
        self._taken = {entry.value for entry in entries.values()} | set(ids.values())

        def fill(match: re.Match[str]) -> str:
            entry = entries.get(match[0])
            return self._stand_in(entry.kind.removeprefix(cards.LOST), entry.value) if entry else match[0]

        def change(text: str, key: str) -> str:
            for kind, id in ids.items():
                if id and not placeholders.EXACT.fullmatch(id):
                    text = self._without_id(text, key, kind, id)
            return placeholders.EXACT.sub(fill, text)

        return Recording.model_validate(_each_content(data, lambda value, key: _leaves(value, key, change)))

    def _without_id(self, text: str, key: str, kind: str, id: str) -> str:
        if id.isdigit() and len(id) < _OWN_NUMBER:
            if _NAMES_A_USER.search(key) and text == id:
                return self._stand_in(kind, id)
            named = rf"(?i)(\b(?:user|customer|account|member)\W{{1,3}}(?:(?:id|number)\W{{1,3}})?){id}\b"
            return re.sub(named, lambda match: match[1] + self._stand_in(kind, id), text)
        if not key and id.isalpha() and text.lower() != id.lower():  # the user "user" leaves user_id alone
            return text
        whole = rf"(?i)(?<![^\W_]){re.escape(id)}(?![^\W_])"
        return re.sub(whole, lambda _: self._stand_in(kind, id), text)

    def _stand_in(self, kind: str, value: str) -> str:
        while value not in self._stand_ins:
            self._counts[kind] += 1
            fake = stand_in(kind, value, self._counts[kind], self._format_words)
            if fake not in self._taken:
                self._stand_ins[value] = fake
                self._taken.add(fake)
        return self._stand_ins[value]


def _credentials(value: Any, key: str) -> Iterator[Marked]:
    """The texts under keys such as `api_key`. Redaction leaves those alone, but a recording is shared."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _credentials(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _credentials(item, key)
    elif isinstance(value, str) and value.strip() and _NAMES_A_CREDENTIAL.search(key):
        yield Marked("credential", value, key)


def _each_content(part: Any, change: Callable[[Any, str], Any]) -> Any:
    if isinstance(part, list):
        return [_each_content(item, change) for item in part]
    if isinstance(part, dict):
        return {
            key: change(value, key) if key in _CONTENT else _each_content(value, change)
            for key, value in part.items()
        }
    return part


def _leaves(value: Any, key: str, change: Callable[[str, str], str]) -> Any:
    """Keys are changed too, as standing under no key. A number stays one if its stand-in is."""
    if isinstance(value, dict):
        return {change(name, ""): _leaves(item, name, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_leaves(item, key, change) for item in value]
    if type(value) is int:
        text = change(str(value), key)
        return int(text) if text.lstrip("-").isdigit() else text
    return change(value, key) if isinstance(value, str) else value
