"""Checks and redacts what staff post to a conversation."""

from toolrail.core import events as e
from toolrail.display import clean_text
from toolrail.errors import ConflictError, SetupError
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import MAX_REASON
from toolrail.options import check_name
from toolrail.views.snapshot import Snapshot

MAX_TEXT = 20_000


def taken_over(by: str, reason: str | None, snapshot: Snapshot) -> e.HandedOver:
    """If staff have the conversation already and no new reason is given, the old one stands."""
    check_name("by", by)
    if reason:
        return e.HandedOver(by, snapshot.vault.redact(_text("A reason", reason, MAX_REASON)))
    return e.HandedOver(by, snapshot.handover.reason if snapshot.handover else None)


def said(text: str, by: str, message_id: str | None, snapshot: Snapshot) -> e.StaffSaid:
    id = new_id("msg") if message_id is None else message_id
    check_name("by", by)
    check_name("message_id", id)
    redacted = snapshot.vault.from_staff(_text("A message from staff", text, MAX_TEXT))
    posted = {it.message: it.text for _, _, it in snapshot.posted if isinstance(it, e.StaffSaid)}
    if (posted | snapshot.state.staff_messages).get(id, redacted) != redacted:
        raise ConflictError(f"The message_id {id!r} was already used for another message. Give each its own.")
    return e.StaffSaid(id, by, redacted)


def handed_back(by: str, snapshot: Snapshot) -> e.HandedBack:
    check_name("by", by)
    return e.HandedBack(by)


def _text(what: str, text: object, limit: int) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > limit:
        raise SetupError(f"{what} is a text of 1 to {limit:,} characters.")
    return clean_text(text)
