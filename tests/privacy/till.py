"""A shop that takes cards. Run as a program, it leaves conversations for another process to find."""

import asyncio
import json
import re
import sys

from tests.agents import last_texts
from toolrail import Agent, Context, tool
from toolrail.rules import Once
from toolrail.testing import Call, FakeClaude

CARD = "4539 1488 0343 6467"
DIGITS = CARD.replace(" ", "")


@tool(effect="write")
def charge(ctx: Context, card: str) -> str:
    """Charges."""
    ctx.deps.append(card)
    return f"Charged {card}"


@tool(effect="write")
def lose(card: str) -> str:
    """Fails after it has started."""
    raise ConnectionResetError


def clerk(request):
    """Calls the tool that a message begins with, for the newest card. Otherwise it names that card."""
    card = ["none", *re.findall(r"\[CARD_\w{8}\]", json.dumps(request["messages"]))][-1]
    word = [*last_texts(request), "none"][0].split()[0]
    if word == "billing":
        return Call(word, {"message": f"gated {card}"})
    if word in {it["name"] for it in request["tools"]}:
        return Call(word, {"card": card})
    return f"It is {card}."


def shop(db, **settings):
    """The agent, and the list of the cards that it has charged."""
    tools = [
        charge,
        lose,
        charge.replace(name="approved", approval=True),
        charge.replace(name="confirmed", confirm=True),
        charge.replace(name="once", rules=[Once("card")]),
    ]
    billing = Agent("billing", tools=[charge.replace(name="gated", approval=True)]).as_tool("Bills.")
    client, charged = FakeClaude(clerk).client(), []
    return Agent("till", tools=[*tools, billing], client=client, db=db, deps=charged, **settings), charged


async def leave_conversations(db):
    agent, _ = shop(db)
    for word in ("hello", "approved", "confirmed", "billing", "once", "lose"):
        await agent.run(f"{word} {CARD} 737", user="kim", conversation=word, message_id="m", consent=True)
    await agent.aclose()


if __name__ == "__main__":
    asyncio.run(leave_conversations(sys.argv[1]))
