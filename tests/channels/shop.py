"""The tools of the agents in these tests."""

from toolrail import tool
from toolrail.testing import Call

EMAIL = "maria.garcia@example.com"
REFUND = Call("refund", {"order": "A1"})


@tool(effect="read")
def lookup(order: str) -> str:
    """Finds an order."""
    return "It was paid."


@tool(effect="write", approval=True)
def refund(order: str) -> str:
    """Pays an order back."""
    return "Refunded."


@tool(effect="write")
def send_label(order: str) -> str:
    """Sends a return label."""
    if order == "lost":
        raise ConnectionError("The line went dead.")
    return "Sent."
