"""With TOOLRAIL_KEY, personal values are stored encrypted, and keys can change safely."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.agents import eventually, outcomes
from tests.journal.stored.story import agent_for
from toolrail import Context, JournalError, SetupError, tool
from toolrail.journal.db import resealing, schema
from toolrail.journal.db.database import Database
from toolrail.privacy import Redactor
from toolrail.rules import Once
from toolrail.testing import Call

OLD, NEW = "the-old-key-" * 3, "the-new-key-" * 3
VALUES = ["erika@example.org", "4111 1111 1111 1111", "DE89370400440532013000"]
PLAIN_WITHOUT_A_KEY = [VALUES[0], VALUES[2]]


@pytest.fixture
def keys(monkeypatch):
    return lambda *given: monkeypatch.setenv("TOOLRAIL_KEY", ",".join(given))


@pytest.fixture
def desk(scripted, db):
    """Makes an agent on `db`. When told "use", it passes every placeholder to a tool."""

    @tool(effect="read")
    def use(values: list[str]) -> list[int]:
        """Uses."""
        return [VALUES.index(value) for value in values]

    def answer(request):
        if request["messages"][-1]["content"][-1].get("text") != "use":
            return "Noted."
        seen = dict.fromkeys(re.findall(r"\[[A-Z]+_\w{8}\]", json.dumps(request["messages"])))
        return Call("use", {"values": list(seen)})

    return lambda: scripted(answer, use, db=db)


async def tell(desk, *conversations):
    agent, _ = desk()
    for conversation in conversations:
        await agent.run(" and ".join(VALUES), conversation=conversation)
    return agent


async def assert_restores(desk, *conversations):
    agent, _ = desk()
    for conversation in conversations:
        assert (await agent.run("use", conversation=conversation)).calls[0].output == [0, 1, 2]


@contextlib.contextmanager
def raw(db):
    with sa.create_engine(Database(db, create=False).url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def readable(db, texts=VALUES):
    """Those of the texts that stand in SQLite's files, or in any row on PostgreSQL."""
    if "://" in db:
        with raw(db) as connection:
            names = sa.inspect(connection).get_table_names()
            stored = repr(
                [connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names]
            ).encode()
    else:  # in another process, since closing the file here would drop SQLite's locks on it
        files = Path(db).parent.glob(f"{Path(db).name}*")
        stored = subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    return [text for text in texts if text.encode() in stored]


def reseal(db):
    with contextlib.closing(Database(db, create=False)) as database:
        return resealing.reseal(database)


def keyed_hash(db):
    with contextlib.closing(Database(db, create=True)) as database:
        return database.keyring.keyed_hash("erika@example.org")


async def test_with_a_key_no_value_is_stored_readably(desk, db, keys):
    keys(OLD)
    await tell(desk, "a")
    await assert_restores(desk, "a")
    assert readable(db) == [] and reseal(db) == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [("", "is encrypted. Set TOOLRAIL_KEY"), (NEW, "lacks a key"), ("short", "fewer than 32")],
)
async def test_a_missing_or_wrong_key_is_an_error_before_anything_runs(desk, keys, given, cause):
    keys(OLD)
    await tell(desk, "a")
    keys(given)
    agent, claude = desk()
    with pytest.raises(SetupError, match=cause) as raised:
        await agent.run("Hi")
    assert claude.requests == [] and NEW not in str(raised.value)


async def test_encrypting_leaves_nothing_behind_and_rotating_frees_the_old_key(desk, db, keys, monkeypatch):
    monkeypatch.setattr(resealing, "BATCH", 2)
    await tell(desk, "a", "b")
    with raw(db) as connection:
        salts = connection.exec_driver_sql("SELECT salt FROM toolrail_conversations").scalars()
        hidden = [*PLAIN_WITHOUT_A_KEY, *salts]
        record = connection.exec_driver_sql("SELECT value FROM toolrail_keys WHERE name = 'keyring'").scalar()
    hidden.append(json.loads(record)["secret"])
    before = keyed_hash(db)
    assert readable(db, hidden) == hidden
    keys(OLD)
    assert (reseal(db), reseal(db), readable(db, hidden)) == (8, 0, [])
    keys(NEW, OLD)
    running = await tell(desk, "c")
    assert reseal(db) == 12
    await running.run(" and ".join(VALUES), conversation="d")
    keys(NEW)
    await assert_restores(desk, "a", "b", "c", "d")
    assert keyed_hash(db) == before != keyed_hash(":memory:")


async def test_setting_a_key_seals_new_values_and_the_old(desk, db, keys, caplog):
    await (await tell(desk, "a")).aclose()
    keys(OLD)
    agent, _ = desk()
    await agent.run("I am kim@example.org")
    assert readable(db, [*VALUES, "kim@example.org"]) == [] and caplog.text == ""
    await assert_restores(desk, "a")
    assert reseal(db) == 0


async def test_an_agent_that_cannot_encrypt_the_old_values_works_and_the_next_goes_on(
    desk, db, keys, caplog, monkeypatch
):
    def fail(*_):
        raise JournalError("The disk is full.")

    await (await tell(desk, "a")).aclose()
    keys(OLD)
    with monkeypatch.context() as patch:
        patch.setattr(resealing, "_reseal_rows", fail)
        await assert_restores(desk, "a")
    assert readable(db) == PLAIN_WITHOUT_A_KEY and "disk is full" in caplog.text
    await assert_restores(desk, "a")
    assert readable(db) == []


@pytest.mark.parametrize("first", ["", OLD])
async def test_a_process_that_missed_the_change_stores_nothing(desk, db, keys, first):
    keys(first)
    stale = await tell(desk, "a")
    keys(NEW, first)
    reseal(db)
    for conversation in ("a", "b"):
        with pytest.raises(SetupError, match="TOOLRAIL_KEY"):
            await stale.run("I am kim@example.org", conversation=conversation)
    assert reseal(db) == 0


@pytest.mark.parametrize(
    "forged",
    [
        "(SELECT value FROM toolrail_secrets WHERE conversation = 'b' AND kind = 'iban')",
        "(SELECT value FROM toolrail_secrets WHERE conversation = 'a' AND kind = 'card')",
        "substr(value, 1, 40)",
        """'"GB82WEST12345698765432"'""",
    ],
)
async def test_a_value_that_was_moved_or_changed_is_refused(desk, db, keys, forged):
    keys(OLD)
    await tell(desk, "a", "b")
    with raw(db) as connection:
        connection.exec_driver_sql(
            f"UPDATE toolrail_secrets SET value = {forged} WHERE conversation = 'a' AND kind = 'iban'"
        )
    with pytest.raises(JournalError, match=r"\(secret, a, .*damaged"):
        await assert_restores(desk, "a")
    await assert_restores(desk, "b")


KILLED_AT_COMMIT = """
import itertools, os, signal, sys
import sqlalchemy as sa
from toolrail.journal.db import resealing
from toolrail.journal.db.database import Database

database, commits = Database(sys.argv[1], create=False), itertools.count(1)

@sa.event.listens_for(database.engine(), "commit")
def die(connection):
    if next(commits) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

resealing.BATCH = 2
resealing.reseal(database)
"""


async def test_a_rotation_that_is_killed_half_way_loses_nothing_and_can_be_finished(desk, db, keys):
    keys(OLD)
    await tell(desk, "a", "b")
    keys(NEW, OLD)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_COMMIT, db], env=os.environ, check=False)
    assert killed.returncode == -signal.SIGKILL
    await assert_restores(desk, "a")
    for only in (NEW, OLD):
        keys(only)
        with pytest.raises(SetupError, match="lacks a key"):
            keyed_hash(db)
    keys(NEW, OLD)
    assert reseal(db) == 6
    keys(NEW)
    await assert_restores(desk, "b")


async def test_the_command_encrypts_a_journal_of_the_first_release_which_carries_on(db, keys):
    with raw(db) as connection:
        schema.migrate(connection, "0001")
        tables = sa.MetaData()
        tables.reflect(connection)
        for line in Path(__file__).with_name("stored").joinpath("0001.jsonl").read_text("utf-8").splitlines():
            table, row = json.loads(line)
            connection.execute(tables.tables[table].insert(), row)
    assert readable(db) == ["erika@example.org"]
    keys(OLD)
    command = [sys.executable, "-m", "toolrail", "keys", "encrypt", "--db", db]
    assert "is encrypted" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    paid = []
    agent, _ = agent_for(lambda _: "Done.", db, deps=paid)
    await agent.resume("decided")
    assert paid == [("erika@example.org", 20)] and readable(db) == []
    await agent.aclose()


async def test_with_a_key_no_feature_leaves_a_value_readable(db, scripted, keys):
    keys(OLD)
    heard, paid = [], []

    @tool(effect="write", approval=True, rules=[Once("iban")])
    def pay(ctx: Context, iban: str) -> str:
        """Pays."""
        paid.append((iban, ctx.data))
        return f"Paid to {iban}"

    def answer(request):
        iban = re.search(r"\[IBAN_\w{8}\]", json.dumps(request["messages"]))[0]
        return Call("pay", {"iban": iban}) if len(request["messages"]) == 1 else f"It goes to {iban}."

    agent, _ = scripted(answer, pay, db=db, deliver=[heard.append], redact=Redactor(reveal=True))
    options = {"conversation": "c", "data": {"tenant": "acme-7731"}, "personal": {"name": "Erika Muster"}}
    [approval] = (await agent.run(f"Erika Muster, {' and '.join(VALUES)}", **options)).approvals
    await agent.approve(approval.id, by="ops")
    await eventually(lambda: any(VALUES[2] in delivery.text for delivery in heard))
    assert [found.id for found in agent.journal.conversations(containing="goes")] == ["c"]
    assert readable(db, [*VALUES, "Erika Muster", "acme-7731"]) == []
    keys(NEW, OLD)
    reseal(db)
    keys(NEW)
    agent, _ = scripted(answer, pay, db=db)
    assert [found.id for found in agent.journal.conversations(containing="goes")] == ["c"]
    assert (
        outcomes(await agent.run(VALUES[2])) == ["vetoed"] and (await agent.run("Hi", conversation="c")).text
    )
    assert paid == [(VALUES[2], {"tenant": "acme-7731"})]
