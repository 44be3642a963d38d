from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict

from toolrail import Agent, tool
from toolrail.privacy import Personal
from toolrail.testing import Call, FakeClaude

Name = Annotated[str, Personal("name")]


@dataclass
class Guest:
    name: Name
    room: int = 12


class Level(Fraction):
    """Pydantic has no schema for it."""


@dataclass(slots=True)
class Member:
    name: Name
    level: Level | None = None


@dataclass
class Booking:
    details: Any


class Envelope(BaseModel):
    model_config = ConfigDict(extra="allow")
    body: Any = None


GUEST = Guest("Erika Mustermann")


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        (Guest, GUEST),
        (dict[str, Any], {"guests": [GUEST]}),
        (list, [GUEST]),
        (Envelope, Envelope(body=GUEST)),
        (Envelope, Envelope(extra=GUEST)),
        (Any, Envelope(body=(GUEST,))),
        (Booking, Booking({"lead": GUEST})),
        (Any, Member("Erika Mustermann")),
    ],
)
async def test_a_marked_field_of_a_dataclass_never_reaches_claude(returns, value):
    @tool(effect="read")
    def who() -> returns:
        return value

    fake = FakeClaude([Call("who", {}), "Done."])
    async with Agent("hotel", tools=[who], client=fake.client(), db=":memory:") as agent:
        result = await agent.run("Who is in room 12?")
    assert result.calls[0].outcome == "ok"
    sent = str(fake.requests[-1]["messages"][-1])
    assert "NAME" in sent and "Erika" not in sent
