"""A stored conversation at one moment. Every reader derives its account from this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from toolrail.core import events as e
from toolrail.core import fold, mailbox
from toolrail.core.state import Header, State
from toolrail.privacy.vault import Vault
from toolrail.views.damage import naming_damage


@dataclass
class Snapshot:
    """A conversation's events, the state that they fold to, its unread mail and its vault."""

    header: Header
    vault: Vault
    entries: list[e.Entry] = field(default_factory=list)
    state: State = field(default_factory=State)
    posted: list[e.Entry] = field(default_factory=list)
    """The mailbox as it was read. A driver may have taken some of it in just after that."""

    def extend(self, entries: Iterable[e.Entry]) -> Iterator[e.Event]:
        """Folds newer entries in, and yields each event once the state includes it."""
        with naming_damage(self.header.id):
            for entry in entries:
                fold.apply(self.state, entry)
                self.entries.append(entry)
                yield entry.event

    @property
    def mail(self) -> list[e.Entry]:
        """What was posted and is news to the conversation, each thing once."""
        news: list[e.Entry] = []
        for entry in self.posted:
            is_repeat = any(_is_same(entry.event, earlier.event) for earlier in news)
            if not is_repeat and mailbox.accept(self.state, entry.event):
                news.append(entry)
        return news

    @property
    def handover(self) -> e.HandedOver | None:
        """Who of the staff has the conversation, and why. None while Claude has it."""
        posted = (it.event for it in reversed(self.posted))
        last = next((it for it in posted if isinstance(it, e.HandedOver | e.HandedBack)), self.state.staff)
        return last if isinstance(last, e.HandedOver) else None


def _is_same(one: e.Event, other: e.Event) -> bool:
    if isinstance(one, e.Received) and isinstance(other, e.Received):
        return one.message == other.message
    return one == other
