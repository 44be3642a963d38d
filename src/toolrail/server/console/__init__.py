"""The pages that people use. They are rendered here, and work without their script."""

from toolrail.server.console import chat, history, overview, review, sessions
from toolrail.server.console.pages import POLICY
from toolrail.server.console.sessions import explain

__all__ = ["POLICY", "ROUTERS", "explain"]

ROUTERS = (sessions.router, review.router, history.router, overview.router, chat.router)
