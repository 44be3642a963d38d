"""The pages that people use. They are rendered here, and work without their script."""

from toolrail.server.console import (
    attachments,
    chat,
    decisions,
    deliveries,
    handovers,
    history,
    ledger,
    overview,
    pauses,
    review,
    sessions,
    several,
)
from toolrail.server.console.pages import POLICY
from toolrail.server.console.sessions import explain

__all__ = ["POLICY", "ROUTERS", "explain"]

ROUTERS = (
    sessions.router,
    review.router,
    several.router,
    decisions.router,
    handovers.router,
    attachments.router,
    history.router,
    overview.router,
    overview.for_auditors_too,
    ledger.router,
    pauses.router,
    deliveries.router,
    chat.router,
)
