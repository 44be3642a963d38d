"""Records a person's decision. Carrying it out is the driver's job, so this needs no agent."""

from collections.abc import Callable
from typing import Any, Literal

import sqlalchemy as sa

from toolrail.core.events import Decided
from toolrail.core.state import Header
from toolrail.errors import SetupError
from toolrail.journal import approvals, conversations
from toolrail.journal.database import Database
from toolrail.options import check_name
from toolrail.privacy import Redactor
from toolrail.privacy.vault import Vault
from toolrail.records import Approval

ReviewerDecision = Literal["approved", "denied", "happened", "not_happened"]
Edit = Callable[[Approval, Header, Vault], tuple[Any, Any, str]]
"""Gives a reviewer's arguments redacted, as typed and as validated, and their digest."""

MAX_REASON = 2_000


def record(
    database: Database,
    id: str,
    decision: ReviewerDecision,
    *,
    by: str,
    reason: str | None = None,
    agent: str | None = None,
    new_vault: Callable[[Header], Vault] = lambda header: Vault(Redactor(), header.salt),
    edit: Edit | None = None,
) -> Approval:
    """`id` is the approval's or its call's. Returns the approval as it stands afterwards."""
    check_name("by", by)
    if reason is not None and (not isinstance(reason, str) or len(reason) > MAX_REASON):
        raise SetupError(f"A reason or note is a text of at most {MAX_REASON:,} characters.")
    with database.reading() as connection:
        approval = _find(connection, id, decision)
        header = conversations.find(connection, approval.conversation, agent)
        vault = new_vault(header)
        vault.load(conversations.load_secrets(connection, header.id))
    edited = edit(approval, header, vault) if edit else (None, None, None)
    reason = vault.redact(reason.encode(errors="replace").decode()) if reason else None
    decided = Decided(approval.call_id, approval.id, decision, by, reason, *edited)
    with database.writing() as connection:
        approvals.decide(connection, header.id, decided)
        conversations.save_secrets(connection, header.id, vault.unsaved)
        return approvals.find(connection, approval.id)


def _find(connection: sa.Connection, id: str, decision: ReviewerDecision) -> Approval:
    approval = approvals.find(connection, id)
    if approval.kind == "review" and decision in ("approved", "denied"):
        raise SetupError(f"{id} has already been started. Resolve it, by saying whether it happened.")
    if approval.kind == "approval" and decision in ("happened", "not_happened"):
        raise SetupError(f"{id} is an approval, not an unknown outcome. Approve or deny it.")
    return approval
