"""Real outputs, from recordings or from the journal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from toolrail.journal import Journal
from toolrail.testing.recordings.format import Recording
from toolrail.tools import RESULT_LIMIT

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Sample:
    """What a tool returned once. `source` says where to look it up."""

    tool: str
    source: str
    output: Any = None
    rejection: str | None = None
    """Why the output broke its contract at the time. Such an output is not kept."""


def from_recordings(recordings: Mapping[str, Recording]) -> Iterator[Sample]:
    for name, recording in recordings.items():
        for _, call in recording.calls():
            source = f"{name}, call {call.id}"
            if call.outcome == "ok" and not call.partial:
                yield Sample(call.tool, source, call.result)
            elif call.outcome == "invalid_result" and call.error:
                yield Sample(call.tool, source, rejection=call.error)


def from_journal(journal: Journal, agent: str, since: datetime | None) -> Iterator[Sample]:
    for call in journal.iter_calls(agents=[agent], since=since):
        was_cut = isinstance(call.output, str) and len(call.output) >= RESULT_LIMIT
        if call.outcome == "ok" and not was_cut:
            yield Sample(call.name, call.id, call.output)
        elif call.outcome == "invalid_result" and call.error:
            yield Sample(call.name, call.id, rejection=call.error)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, step))
    else:
        yield path, value


def field_name(path: Path) -> str:
    """The same for every item of a list, and of a mapping whose keys are ids."""
    steps = ("[]" if isinstance(s, int) else ".*" if sum(map(str.isdigit, s)) > 2 else f".{s}" for s in path)
    return "".join(steps).removeprefix(".")
