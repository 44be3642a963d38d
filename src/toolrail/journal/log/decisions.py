"""Records a person's decision. Carrying it out is the driver's job, so this needs no agent."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from toolrail.core.events import Decided, StoredQuote
from toolrail.core.vocabulary import Decision
from toolrail.display import clean_text
from toolrail.errors import SetupError
from toolrail.journal.db.database import Database
from toolrail.journal.log import approvals, conversations
from toolrail.options import check_name
from toolrail.privacy.vault import Vault
from toolrail.records import Approval

ReviewerDecision = Literal["approved", "denied", "happened", "not_happened"]

UserDecision = Literal["confirmed", "declined"]

MAX_REASON = 2_000


class Edit(NamedTuple):
    """A reviewer's own arguments, redacted: as typed, as validated, and as a hash."""

    input: Any = None
    arguments: Any = None
    digest: str | None = None
    quote: StoredQuote | None = None


def check(approval: Approval, decision: ReviewerDecision, by: str, reason: str | None) -> None:
    """Refuses a decision that cannot be meant for this approval."""
    check_name("by", by)
    if reason is not None and (not isinstance(reason, str) or len(reason) > MAX_REASON):
        raise SetupError(f"A reason or note is a text of at most {MAX_REASON:,} characters.")
    if approval.kind == "review" and decision in ("approved", "denied"):
        raise SetupError(
            f"{approval.id} has already been started. Resolve it, by saying whether it happened."
        )
    if approval.kind == "approval" and decision == "not_happened":
        raise SetupError(f"{approval.id} is an approval, not an unknown outcome. Approve or deny it.")


def record(
    database: Database,
    approval: Approval,
    decision: Decision,
    vault: Vault,
    *,
    by: str | None,
    reason: str | None = None,
    edit: Edit | None = None,
) -> Approval:
    """Stores a decision, and returns the approval as it stands afterwards."""
    reason = vault.from_staff(clean_text(reason)) if reason else None
    decided = Decided(approval.call_id, approval.id, decision, by, reason, *(edit or Edit()))
    with database.writing() as connection:
        conversations.find(connection, approval.conversation, lock=True)
        if approvals.find(connection, approval.id, [approval.kind]).conversation != approval.conversation:
            raise conversations.erased(approval.conversation)
        approvals.decide(connection, approval.conversation, decided)
        conversations.save_secrets(connection, approval.conversation, vault.unsaved)
        return approvals.find(connection, approval.id, [approval.kind])


def redacted_again(connection: sa.Connection, decided: Decided, vault: Vault) -> Decided:
    """Applies the agent's own rules to a reason, which may have been stored under the default ones."""
    if not decided.reason or (reason := vault.from_staff(decided.reason)) == decided.reason:
        return decided
    approvals.replace_reason(connection, decided.approval, reason)
    return replace(decided, reason=reason)
