"""An entry's values as keyed hashes, so that the ledger can match them and holds none."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from toolrail.core import values
from toolrail.core.claims import DATA, Count
from toolrail.journal.db.encryption import Keyring
from toolrail.privacy.vault import Vault


class Subject(NamedTuple):
    """A call as the ledger knows it: whose it is, and its redacted arguments."""

    call: str
    agent: str
    user: str | None
    conversation: str | None
    salt: str
    """Stands for its conversation, since children share it and a new one with the same id does not."""
    data: str | None
    tool: str
    arguments: Any


class Keys:
    """The hashes of one call."""

    def __init__(self, keyring: Keyring, subject: Subject, vault: Vault) -> None:
        self.subject, self._keyring, self._hash = subject, keyring, keyring.keyed_hash
        self._vault = vault
        self.user = user_key(keyring, subject.agent, subject.user)
        self.conversation = self._hash(f"conversation {subject.salt}")
        self._owners = {
            "user": self.user,
            "conversation": self.conversation,
            "agent": self._hash(f"agent {subject.agent}"),
        }
        self.data = json.loads(subject.data) if subject.data else {}
        # Without a key, the hash of a whole card number could be reversed.
        self._reveal = vault.reveal if keyring.encrypts else vault.reveal_for_hashing

    @property
    def revealed(self) -> Any:
        return self._vault.reveal(self.subject.arguments)

    def of_entry(self, counts: tuple[Count, ...]) -> dict[str, str | None]:
        """All that a rule may ever ask for. Each has the hash of its path if the value is a personal one."""
        found: dict[str, str | None] = dict.fromkeys(self._owners.values())
        for path, stored in (*_places(self.subject.arguments, ""), *_places(self.data, DATA)):
            real = self._reveal(stored)
            masked = self.path(path) if real != stored or path.startswith(DATA) else None
            for numeric in {False, _number(real) is not None}:
                found[self._key(path, real, numeric=numeric)] = masked
        for count in counts:  # also for a value that is left out
            for path in filter(None, (*(count.arguments if count.share is None else ()), count.pool.per)):
                found = dict.fromkeys(self.wanted(count, path, path, stored_only=True)) | found
        return found

    def numbers(self, counts: tuple[Count, ...]) -> dict[str, str]:
        """The sum at each path. A masked number is left out, unless a rule counts it."""
        parts: dict[str, list[Decimal]] = {}
        for path, stored in _places(self.subject.arguments, ""):
            if (number := values.countable(stored)) is not None:
                parts.setdefault(path, []).append(number)
        for count in counts:
            if count.share is not None and not count.money:
                parts.setdefault(_without_indexes(count.arguments[0]), [count.share])
        return {self.path(path): values.canonical(values.total(found)) for path, found in parts.items()}

    def wanted(self, count: Count, own_path: str, path: str, *, stored_only: bool = False) -> list[str]:
        """The keys of other entries that have at `path` a value that this call has at `own_path`."""
        by_value = self.by_value(count, own_path, path, stored_only=stored_only)
        return list({key: None for keys in by_value for key in keys})

    def by_value(
        self, count: Count, own_path: str, path: str, *, stored_only: bool = False
    ) -> list[list[str]]:
        """The same, for each value. A card number has two, as the journal may have had no key, or a key."""
        if own_path in self._owners:
            return [[self._owners[own_path]]]
        is_data = own_path.startswith(DATA) and own_path == count.pool.per
        given = (
            values.values_at(self.data, own_path.removeprefix(DATA))
            if is_data
            else values.values_at(self.subject.arguments, own_path)
        )
        reveals = [self._reveal]
        if self._vault.card_numbers and not stored_only:
            reveals = [self._vault.reveal, self._vault.reveal_for_hashing]
        numeric = own_path in count.numeric
        found = {
            frozenset(self._key(path, reveal(it), numeric=numeric) for reveal in reveals)
            for it in given or [None]
        }
        return sorted(map(sorted, found))

    def path(self, path: str) -> str:
        return path_key(self._keyring, path)

    def _key(self, path: str, value: Any, *, numeric: bool) -> str:
        number = _number(value) if numeric else None
        spelling = ["text", _spelling(value)] if number is None else ["number", values.canonical(number)]
        return self._hash(json.dumps([_without_indexes(path), *spelling]))


def user_key(keyring: Keyring, agent: str, user: str | None) -> str:
    """A named user is the same person to every agent. Calls with no user share one key for each agent."""
    return keyring.keyed_hash(f"nobody {agent}" if user is None else f"user {user}")


def path_key(keyring: Keyring, path: str) -> str:
    return keyring.keyed_hash(f"path {_without_indexes(path)}")[:16]


def _places(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each value below an object, with its path. A list stands for its items."""
    for name, child in value.items() if isinstance(value, dict) else ():
        for item in values.slots_at(child, ""):
            yield prefix + name, item
            yield from _places(item, f"{prefix}{name}.")


def _without_indexes(path: str) -> str:
    return ".".join(step for step in path.split(".") if not step.isdecimal())


def _number(value: Any) -> Decimal | None:
    return None if isinstance(value, dict) else values.exact(value)


def _spelling(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted([key, _spelling(item)] for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return list(map(_spelling, value))
    number = None if isinstance(value, str) else values.exact(value)
    return (
        values.canonical(number) if number is not None else values.folded("" if value is None else str(value))
    )
