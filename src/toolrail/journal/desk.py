"""What the console asks of a journal."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime

from toolrail.core.vocabulary import Outcome
from toolrail.journal import activity, audit, measures, search, search_index, sessions
from toolrail.journal.activity import DecidedCall, Handover, Listed, Standing, Waiting
from toolrail.journal.journal import Journal, database_of
from toolrail.journal.measures import Measures, Spend
from toolrail.journal.sessions import StoredSession
from toolrail.records import CallRecord


class Desk:
    """The console's reads and writes on one agent's part of a journal. All of them block."""

    def __init__(self, journal: Journal, agent: str) -> None:
        self.agent = agent
        self._database = database_of(journal)
        self._read = self._database.read

    def begin_session(self, session: StoredSession) -> None:
        self._database.write(lambda connection: sessions.begin(connection, session))

    def sessions(self, ids: Collection[str]) -> list[StoredSession]:
        return self._read(sessions.current, ids)

    def end_sessions(self, ids: Collection[str]) -> None:
        self._database.write(lambda connection: sessions.end(connection, ids))

    def catch_up(self, seconds: float) -> bool:
        """Works on the search index for about so long. Returns whether it is now complete."""
        return search_index.catch_up(self._database, seconds)

    def marks(self, conversations: Sequence[str]) -> object:
        return self._read(activity.marks, conversations)

    def waiting(self) -> list[Waiting]:
        return self._read(activity.waiting, self.agent)

    def conversations_of(self, approvals: Sequence[str]) -> list[tuple[str, str]]:
        return self._read(activity.conversations_of, self.agent, approvals)

    def with_staff(self) -> list[Handover]:
        return self._read(activity.with_staff, self.agent)

    def open_work(self) -> Counter[str]:
        return self._read(activity.open_work, self.agent)

    def narrowed(self, items: Sequence[Waiting], words: str) -> list[Waiting]:
        return self._read(activity.narrowed, items, words)

    def decided_calls(self, since: datetime, limit: int) -> list[DecidedCall]:
        return self._read(activity.decided_calls, self.agent, since, limit)

    def conversations(
        self, standing: Standing | None, words: str, before: datetime, limit: int
    ) -> list[Listed]:
        return self._read(activity.listed, self.agent, standing, words, before, limit)

    def chats(self, user: str | None, prefix: str | None, limit: int) -> list[Listed]:
        return self._read(activity.chats, self.agent, user, prefix, limit)

    def standings(self, conversation: str) -> list[Standing]:
        return self._read(activity.standings, conversation)

    def excerpt(self, conversation: str, words: str) -> list[search.Piece]:
        return self._read(search.excerpt, conversation, words)

    def calls(
        self,
        wanted: audit.CallFilter,
        outcomes: Sequence[Outcome] | None,
        verdict: tuple[str, str] | None,
        *,
        slowest_first: bool,
        limit: int,
    ) -> tuple[int, list[CallRecord]]:
        own: audit.CallFilter = {**wanted, "agents": [self.agent]}
        with self._database.reading() as connection:
            return audit.page_of_calls(
                connection, own, outcomes, verdict, slowest_first=slowest_first, limit=limit
            )

    def measures(self, since: datetime, until: datetime) -> Measures:
        return self._read(measures.read, self.agent, since, until)

    def spenders(self, since: datetime, until: datetime, by: str, limit: int) -> list[tuple[str, Spend]]:
        return self._read(measures.spenders, self.agent, since, until, by, limit)
