"""What the customer and Claude said to each other, without the calls in between."""

from collections.abc import Iterator
from dataclasses import dataclass

from toolrail.core import events as e
from toolrail.core.quotations import files_of, with_quotations
from toolrail.core.transcript import text_of
from toolrail.records import Message as Message
from toolrail.records import utc
from toolrail.views.snapshot import Snapshot


@dataclass(frozen=True)
class Dialogue:
    """A conversation as its customer sees it."""

    user: str | None
    messages: list[Message]
    working: bool
    """A run is under way, or is about to start."""
    error: str | None
    """Why the last run stopped short, if the API was the cause."""


def dialogue(snapshot: Snapshot, now: float) -> Dialogue:
    state = snapshot.state
    if state.run:
        paused = state.run.paused
        working, error = paused is None, paused.error if paused else None
    else:
        working = bool(state.to_report or state.ready(now))
        ended = state.last_run and state.last_run.ended
        error = ended.error if ended and ended.failure else None
    working = working or bool(state.waiting or snapshot.mail)
    return Dialogue(snapshot.header.user, list(messages(snapshot)), working, error)


def messages(snapshot: Snapshot, *, reveal: bool = False) -> Iterator[Message]:
    """All that was said, in order. `reveal` shows a reviewer the values that the customer typed."""
    vault = snapshot.vault
    show = vault.reveal if reveal else vault.display_markdown
    for _, at, event in [*snapshot.entries, *snapshot.mail]:
        if isinstance(event, e.Received) and not (event.direct or event.outside):
            for number, earlier in enumerate(event.history, 1):
                if text := text_of(earlier["content"]):
                    id = f"{event.message}-history-{number}"
                    yield Message(id=id, role=earlier["role"], text=show(text), time=utc(at))
            yield Message(
                id=event.message,
                role="user",
                text=show(with_quotations(event.content)),
                time=utc(at),
                message_id=event.message,
                attachments=tuple(files_of(event.content)),
            )
        elif isinstance(event, e.StaffSaid):
            yield Message(
                id=event.message, role="staff", text=vault.display(event.text), time=utc(at), by=event.by
            )
        elif isinstance(event, e.Responded) and event.said:
            yield Message(
                id=event.request, role="assistant", text=vault.display_markdown(event.said), time=utc(at)
            )


def own_words(snapshot: Snapshot) -> Iterator[str]:
    """What the user has written, with real values, and without what they forwarded or quoted."""
    for _, _, event in [*snapshot.entries, *snapshot.mail]:
        if isinstance(event, e.Received):
            earlier = (it["content"] for it in event.history if it["role"] == "user")
            yield from (snapshot.vault.reveal(text_of(it)) for it in (*earlier, event.content))
