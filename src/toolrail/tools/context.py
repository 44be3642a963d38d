"""What a tool knows about its call, apart from the arguments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from toolrail.core.lifecycle import STAGES
from toolrail.core.values import are_same
from toolrail.core.vocabulary import Outcome
from toolrail.money import Quote
from toolrail.tools.values import to_json


def _ignore(*_: object) -> None:
    """Outside a run, nobody listens."""


@dataclass(frozen=True)
class EarlierCall:
    """One of `ctx.calls`. Its arguments and its output are JSON, with real values."""

    name: str
    arguments: Any
    outcome: Outcome
    stored_output: Any
    time: datetime | None = None
    note_use: Callable[[], object] = field(default=_ignore, compare=False, repr=False)
    """Says that a verdict rests on this call. If it is a read, it runs again after a wait."""
    read_whole: Callable[[], Any] | None = field(default=None, compare=False, repr=False)
    """Fetches the output, if the stored one was cut for Claude."""

    @property
    def output(self) -> Any:
        self.note_use()
        return self.peek()

    def peek(self) -> Any:
        """The output, for whoever does not know yet whether a verdict rests on it."""
        return self.read_whole() if self.read_whole else self.stored_output


class EarlierCalls(Sequence[EarlierCall]):
    """A conversation's calls, oldest first, read when they are asked for."""

    def __init__(self, newest_first: Callable[[str | None], Iterator[EarlierCall]]) -> None:
        self.newest_first = newest_first
        """Takes the name of a tool, or None for all."""

    def __iter__(self) -> Iterator[EarlierCall]:
        return reversed(list(self.newest_first(None)))

    def __reversed__(self) -> Iterator[EarlierCall]:
        return self.newest_first(None)

    def __getitem__(self, index: Any) -> Any:
        return [*self.newest_first(None)][::-1][index]

    def __len__(self) -> int:
        return sum(1 for _ in self.newest_first(None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


@dataclass(frozen=True, kw_only=True, slots=True)
class Context:
    """Given to the parameter that is annotated with it. Claude neither sees nor sets it."""

    user: str | None = None
    conversation: str = ""
    idempotency_key: str = ""
    deps: Any = None
    progress: Callable[[str], None] = _ignore
    data: Any = None
    """The JSON that the application gave with `run(data=...)`."""
    calls: Sequence[EarlierCall] = ()
    """The conversation's earlier calls, up to this moment."""
    quote: Quote | None = None
    """The one in force for this call, if its tool has a `quote` or a `summary`."""

    def last(self, tool: str, /, **arguments: Any) -> Any:
        """The output of the newest call of that tool that succeeded with these arguments, or None."""
        return next((call.output for call in successes(self, tool, arguments)), None)


def successes(ctx: Context, tool: str, arguments: dict[str, Any]) -> Iterator[EarlierCall]:
    """The calls of a tool that succeeded with these arguments, newest first."""
    wanted = {
        name: value if isinstance(value, Decimal) else to_json(value) for name, value in arguments.items()
    }
    calls = ctx.calls.newest_first(tool) if isinstance(ctx.calls, EarlierCalls) else reversed(ctx.calls)
    for call in calls:
        if call.name == tool and STAGES[call.outcome].succeeded:
            given = call.arguments or {}
            if all(name in given and are_same(given[name], value) for name, value in wanted.items()):
                yield call
