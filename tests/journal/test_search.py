import json
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.agents import results
from tests.database import database_of
from toolrail import Journal, tool
from toolrail.journal.db import schema, tables
from toolrail.journal.db.database import Database
from toolrail.journal.db.tables import conversations, usage
from toolrail.journal.queries import search, search_index, terms
from toolrail.journal.store import Store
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
    values = ["end_turn", "tool_use", "true", "none", call.response_id[-8:], call.request_id[-8:]]
    assert [words for words in [*keys, *values, "nthing", '":', "{"] if found(agent, words)] == []


@pytest.mark.parametrize("at_once", [False, True])
async def test_near_misses_do_not_use_up_the_limit(agent, monkeypatch, at_once):
    monkeypatch.setattr(search, "_PAGE", 2)
    monkeypatch.setattr(search, "FIRST_WINDOW", 2)
    for n in range(8):
        await agent.run("Hello" if n % 3 else "What does it cost?", conversation=f"c-{n}")
    if at_once:
        with database_of(agent.journal).writing() as connection:
            connection.execute(sa.update(conversations).values(created_at=1_800_000_000.123456))

    assert found(agent, "cost") == ["c-6", "c-3", "c-0"]
    assert found(agent, "cost", limit=2) == ["c-6", "c-3"]


async def test_an_erased_conversation_is_found_by_neither_its_words_nor_its_id(agent):
    await agent.run("Заказ lamp", conversation="c-1")
    agent.journal.erase(conversation="c-1")

    assert found(agent, "заказ") == found(agent, "lamp") == found(agent, "c-1") == []


async def test_words_apart_results_users_and_personal_values_are_found(agent):
    said = "The lamp I’ve got\narrived broken. I am Erika Mustermann, Erika.M@example.org, +49 151 23456789."
    await agent.run(said, conversation="c-1", user="Cust-9", personal={"name": ["Erika Mustermann"]})
    await agent.run("Refunds go to DE89 3704 0044 0532 0130 00 for ORD-12", conversation="c-1", user="Cust-9")
    await agent.run("Another lamp, and 12 of ORD-7. Ask max@example.org or +49 171 23456789", user="cust-8")

    words = ["lamp broken", "got arrived", "i've", "CUST-9", "refund lamp", "ord-12", "somewhere broken"]
    values = [
        "erika.m@EXAMPLE.org",
        "0151 23456789",
        "004915123456789",
        "DE89370400440532013000",
        "mustermann",
    ]
    both = ["lamp erika.m@example.org", "Erika broken"]
    assert [it for it in [*words, *values, *both] if found(agent, it) != ["c-1"]] == []
    misses = ["lamp missing", "erikam@example.org", "example.org", "0151 23456780", "email", "ord-1"]
    hostile = ['lamp" OR "x', "lamp' | 'x", "words:lamp x*", "NEAR(lamp x)", "\\", "x" * 5000]
    assert [it for it in [*misses, *hostile] if found(agent, it)] == []


async def test_a_name_or_an_id_is_found_however_it_is_spelt(agent):
    said = "Müller in Koeln, Søren in Łódź: ord088413, INV-2026-0042 and rma7731b for 12.50"
    given = {"name": "Jörg Quistorp", "email": "jq@example.org", "phone": "+49 151 23456789"}
    [call] = (await agent.run(said, conversation="c-1", user="CUST-00123", personal=given)).calls
    await agent.run("Miller: ORD-088414, INV-2026-0043", user="CUST-00124")

    names = ["Mueller", "muller", "Köln müller", "Soeren", "soren lodz"]
    only_given = ["quistorp", "Joerg", "JQ@example.org", "0151 23456789"]
    ids = ["ORD-088413", "ord 088413", "88413", "inv20260042", "inv2026-0042", "RMA-7731-B", call.id]
    users = ["00123", "cust00123", "123 Müller"]
    assert [it for it in [*names, *only_given, *ids, *users] if found(agent, it) != ["c-1"]] == []
    assert [it for it in ["ORD-08841", "1250 inv88413", "0012", "example.org"] if found(agent, it)] == []


@pytest.mark.parametrize("part_bytes", [search_index.PART_BYTES, 10**9])
async def test_long_ids_in_any_script_never_stop_the_index(scripted, postgres_db, monkeypatch, part_bytes):
    monkeypatch.setattr(search_index, "PART_BYTES", part_bytes)
    agent, _ = scripted(lambda request: "Noted.", db=postgres_db)
    words = [f"{n:04x}".translate(str.maketrans("0123456789abcdef", "абвгдежзиклмнопр")) for n in range(4000)]
    ids = [f"{word}{'я' * 43}1" for word in words]
    await agent.run("giraffe", conversation="before")
    await agent.run("-".join(ids), conversation="long")

    assert found(agent, "giraffe") == ["before"]
    is_refused = part_bytes == 10**9
    assert found(agent, ids[0]) == found(agent, ids[-1]) == ([] if is_refused else ["long"])


async def test_the_index_follows_a_conversation_into_further_parts(agent, monkeypatch):
    monkeypatch.setattr(search_index, "PART_BYTES", 400)
    monkeypatch.setattr(search_index, "BATCH", 3)
    for turn in range(3):
        await agent.run(" ".join(f"w{turn}x{n}" for n in range(70)), conversation="long")
        assert all(
            found(agent, f"w{earlier}x{n}") == ["long"] for earlier in range(turn + 1) for n in (0, 69)
        )


async def test_a_search_in_a_hurry_says_that_the_index_is_behind(agent, monkeypatch):
    monkeypatch.setattr(search_index, "BATCH", 5)
    await agent.run("Hello")
    store = Store(agent.journal)
    assert (store.catch_up(0), store.catch_up(600), store.catch_up(0)) == (False, True, True)


async def test_a_conversation_that_is_erased_while_it_is_read_is_not_indexed(agent, monkeypatch):
    await agent.run("zebra", conversation="c-1")
    read = search_index._terms

    def read_and_erase(*given):
        terms = read(*given)
        agent.journal.erase(conversation="c-1")
        return terms

    monkeypatch.setattr(search_index, "_terms", read_and_erase)
    assert found(agent, "zebra") == []
    with database_of(agent.journal).reading() as connection:
        assert connection.execute(tables.search.select()).all() == []


async def test_with_a_key_the_index_finds_a_value_that_no_file_holds(scripted, sqlite_db, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_KEY", "k" * 32)
    agent, _ = scripted(["Hi."])
    await agent.run("I am zebediah@example.org, +49 151 23456789", conversation="c-1")
    assert found(agent, "zebediah@example.org") == found(agent, "0151 23456789") == ["c-1"]
    stored = b"".join(file.read_bytes() for file in Path(sqlite_db).parent.iterdir())
    assert b"zebediah" not in stored and b"23456789" not in stored


async def test_erasure_leaves_no_word_in_the_index_or_its_files(agent, db):
    await agent.run("giraffe", conversation="kept")
    for said in ("zebrafish", "quagga erika@example.org"):
        await agent.run(said, conversation="c-1", user="cust-9")
        assert found(agent, said) == ["c-1"]
    agent.journal.erase(user="cust-9")

    with database_of(agent.journal).reading() as connection:
        [words] = connection.scalars(sa.select(tables.search.c.words))
    files = [] if "://" in db else Path(db).parent.iterdir()
    stored = words.encode() + b"".join(file.read_bytes() for file in files)
    users = [
        term[1:].encode() for term in terms.of_user("cust-9", database_of(agent.journal).keyring.keyed_hash)
    ]
    assert [trace for trace in (b"zebr", b"uagg", *users) if trace in stored] == []
    assert "¤" not in words and found(agent, "giraffe") == ["kept"]


def test_what_a_released_journal_holds_is_found_after_the_upgrade(db):
    with sa.create_engine(Database(db, create=False).url, poolclass=sa.NullPool).begin() as connection:
        schema.migrate(connection, "0001")
        tables = sa.MetaData()
        tables.reflect(connection)
        for line in (
            (Path(__file__).with_name("stored") / "0001.jsonl").read_text(encoding="utf-8").splitlines()
        ):
            table, row = json.loads(line)
            connection.execute(tables.tables[table].insert(), row)

    journal = Journal(db, create=True)
    assert [it.id for it in journal.conversations(containing="koln max@example.org")] == ["postponed"]
    with database_of(journal).reading() as connection:
        assert list(connection.scalars(sa.select(usage.c.conversation).where(usage.c.estimated))) == [
            "pending"
        ]
    journal.close()
