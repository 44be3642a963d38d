import pytest
import sqlalchemy as sa

from tests.agents import results
from toolrail import tool
from toolrail.journal import search
from toolrail.journal.journal import database_of
from toolrail.journal.tables import conversations
from toolrail.testing import Call


@tool(effect="read")
def find_parcel(wanted: dict) -> str:
    """Finds a parcel."""
    return "somewhere"


@pytest.fixture
def agent(scripted, db):
    call = Call("find_parcel", {"wanted": {"labels": ["PKG-77"], "grams": 1250.5}})
    return scripted(lambda request: "It is on its way." if results(request) else call, find_parcel, db=db)[0]


def found(agent, words, **filters):
    return [record.id for record in agent.journal.conversations(containing=words, **filters)]


async def test_what_was_said_is_found_in_any_case(agent):
    history = [{"role": "user", "content": "Good morning"}, {"role": "assistant", "content": "Welcome"}]
    message = 'Überweisung für "Büro\\2"\nЗаказ 订单'
    await agent.run(message, conversation="c-1", user="cust-9", history=history)

    said = [message, "überweisung", "FÜR", '"büro\\2"', "заказ", "订单", "ITS WAY", "morning", "welcome"]
    called = ["find_parcel", "pkg-77", "1250.5"]
    assert [words for words in [*said, *called, "c-1", "cust-9"] if found(agent, words) != ["c-1"]] == []
    assert found(agent, "Öberweisung") == found(agent, "\0") == found(agent, "\ud800") == []


async def test_how_it_is_stored_is_not_found(agent):
    [call] = (await agent.run("One\nthing")).calls

    keys = ["cost", "request", "content", "text", "usage", "message", "labels"]
    values = ["end_turn", "tool_use", "true", "none", call.id, call.response_id[-8:], call.request_id[-8:]]
    assert [words for words in [*keys, *values, "nthing", '":', "{"] if found(agent, words)] == []


@pytest.mark.parametrize("at_once", [False, True])
async def test_near_misses_do_not_use_up_the_limit(agent, monkeypatch, at_once):
    monkeypatch.setattr(search, "_PAGE", 2)
    for n in range(8):
        await agent.run("Hello" if n % 3 else "What does it cost?", conversation=f"c-{n}")
    if at_once:
        with database_of(agent.journal).writing() as connection:
            connection.execute(sa.update(conversations).values(created_at=1_800_000_000.123456))

    assert found(agent, "cost") == ["c-6", "c-3", "c-0"]
    assert found(agent, "cost", limit=2) == ["c-6", "c-3"]


async def test_an_erased_conversation_is_found_by_its_id_alone(agent):
    await agent.run("Заказ lamp", conversation="c-1")
    agent.journal.erase(conversation="c-1")

    assert found(agent, "заказ") == found(agent, "lamp") == []
    assert found(agent, "c-1") == ["c-1"]
