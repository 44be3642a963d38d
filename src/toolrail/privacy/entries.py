"""Where a vault holds its entries.

They are held as plain tuples, which the garbage collector stops tracking. Tens of thousands of named ones,
from one pasted list, would set off a full collection, and that pauses every thread of the process.
"""

from collections import ChainMap, UserList
from collections.abc import Iterator, MutableMapping
from typing import Any

from toolrail.core.vocabulary import Secret


class Unsaved(UserList[Any]):
    """A list of the secrets that the journal does not have yet."""

    def append(self, item: Secret) -> None:
        self.data.append(tuple(item))

    def __getitem__(self, index: Any) -> Any:
        return Unsaved(self.data[index]) if isinstance(index, slice) else Secret._make(self.data[index])


class Entries:
    """Secrets, by their placeholders and by their spellings."""

    def __init__(self, base: "Entries | None" = None) -> None:
        """It also finds what `base` holds, but adds nothing there."""
        self._held: MutableMapping[str, tuple[str, str]] = ChainMap({}, base._held) if base else {}
        self._placeholders: MutableMapping[str, str] = ChainMap({}, base._placeholders) if base else {}

    def __iter__(self) -> Iterator[Secret]:
        return (Secret(placeholder, *self._held[placeholder]) for placeholder in list(self._held))

    def get(self, placeholder: str) -> Secret | None:
        held = self._held.get(placeholder)
        return Secret(placeholder, *held) if held else None

    def with_value(self, value: str) -> Secret | None:
        return self.get(self._placeholders.get(value, ""))

    def add(self, entry: Secret, *, by_value: bool) -> None:
        self._held[entry.placeholder] = (entry.kind, entry.value)
        if by_value:
            self._placeholders[entry.value] = entry.placeholder
