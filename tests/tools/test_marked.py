from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, ConfigDict, PlainSerializer, field_serializer, model_serializer
from typing_extensions import TypedDict

from toolrail import Agent, SetupError, tool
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


Shouted = Annotated[Name, PlainSerializer(str.upper)]


class Patient(BaseModel):
    name: Name
    born: Annotated[date, Personal()] = date(1990, 1, 2)

    @field_serializer("name", "born")
    def reversed_text(self, value):
        return " ".join(reversed(str(value).replace("-", " ").split()))


class Greeting(BaseModel):
    name: Name

    @model_serializer
    def as_text(self):
        return f"Dear {self.name}"


class Crew(BaseModel):
    names: list[Shouted]


@dataclass
class Pilot:
    name: Shouted


class Row(TypedDict):
    name: Shouted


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
        (Patient, Patient(name="Erika Mustermann")),
        (Any, Greeting(name="Erika Mustermann")),
        (Crew, Crew(names=["Erika Mustermann"])),
        (list[Pilot], [Pilot("Erika Mustermann")]),
    ],
)
async def test_a_marked_field_never_reaches_claude(returns, value):
    @tool(effect="read")
    def who() -> returns:
        return value

    fake = FakeClaude([Call("who", {}), "Done."])
    async with Agent("hotel", tools=[who], client=fake.client(), db=":memory:") as agent:
        result = await agent.run("Who is in room 12?")
    assert result.calls[0].outcome == "ok"
    sent = str(fake.requests[-1]["messages"][-1])
    assert "NAME" in sent and "erika" not in sent.lower() and "01 1990" not in sent


@pytest.mark.parametrize("returns", [Shouted, list[Row]])
def test_a_return_type_whose_mark_would_be_lost_is_refused(returns):
    def who() -> returns: ...

    with pytest.raises(SetupError, match="Put the mark last"):
        tool(effect="read")(who)
