"""`hand_over`: the tool with which Claude passes a conversation to staff."""

from typing import Annotated

from pydantic import Field

from toolrail.core import prompts
from toolrail.tools import Tool, tool


# It changes nothing outside the conversation, so no rule or rate ever keeps a customer from a person.
@tool(effect="read")
async def hand_over(reason: Annotated[str, Field(min_length=1, max_length=2_000)]) -> str:
    """Passes the conversation to a member of staff. Use it when the user asks for a person, or when you
    cannot help. Tell the user before you call it, since you are not asked again until staff hand it back.

    Args:
        reason: What the user needs and what has been done, in a sentence or two for your colleague.
    """
    return prompts.HANDED_OVER


def is_hand_over(candidate: object) -> bool:
    """Also true of a copy with another name or description."""
    return isinstance(candidate, Tool) and candidate.__wrapped__ is hand_over.__wrapped__
