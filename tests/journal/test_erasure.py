import asyncio
import contextlib
import sqlite3
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.agents import eventually, last_texts, results
from tests.database import database_of
from toolrail import Agent, JournalError, Limits, ModelError, NotFoundError, SetupError, ToolrailError, tool
from toolrail.channels import DeliveryError
from toolrail.journal.db import database, schema
from toolrail.journal.db.database import Database
from toolrail.journal.db.tables import metadata
from toolrail.journal.log import erasure
from toolrail.journal.store import Store
from toolrail.runtime.drivers import Drivers
from toolrail.testing import Call, FakeClaude, Fault

TRACES = ["zebra", "erika@example.org", "user-erika"]


@tool(effect="write", approval=lambda ctx, arguments: "gated" in arguments["text"], rate="2/hour")
def note(text: str) -> str:
    """Notes."""
    return f"{text} " * 2000


def echo(request):
    if results(request):
        return f"Noted: {request['messages'][0]['content'][0]['text']}"
    said = last_texts(request)[0]
    return [Call("note", {"text": said}), Call(said.split()[0], {})]


def everything(agent):
    with database_of(agent.journal).reading() as connection:
        return repr([connection.execute(table.select()).all() for table in metadata.sorted_tables])


def stored(agent, db):
    """Every row, and with SQLite every byte of its files."""
    files = [] if "://" in db else list(Path(db).parent.iterdir())
    return everything(agent).encode() + b"".join(file.read_bytes() for file in files)


def child_of(script, *tools):
    return Agent("billing", tools=tools, client=FakeClaude(script).client()).as_tool("Answers on billing.")


async def test_a_users_text_and_name_are_in_no_row_and_no_file(scripted, db):
    agent, _ = scripted(echo, note, db=db)
    await agent.run("giraffe", user="other", conversation="kept")
    await agent.run("zebra erika@example.org", user="user-erika", conversation="done")
    await agent.run("zebra gated", user="user-erika", conversation="open")
    assert all(trace in everything(agent) for trace in TRACES)

    done = agent.journal.erase(user="user-erika")
    assert (done.erased, done.skipped) == (["done"], ["open"])
    assert agent.journal.erase(user="user-erika", force=True).erased == ["open"]

    left = stored(agent, db)
    assert [trace for trace in TRACES if trace.encode() in left] == [] and b"giraffe" in left
    assert (agent.journal.approvals(), agent.journal.due()) == ([], [])
    row = agent.journal.calls(tool="note")[1]
    assert (row.name, row.outcome, row.user, row.arguments, row.output) == ("note", "ok", None, None, None)


async def test_erasing_one_conversation_does_not_reset_the_users_limits(scripted, db):
    agent, _ = scripted(echo, note, db=db, limits=Limits(user_usd_per_day=5))
    for conversation in "ab":
        await agent.run("Hi", user="u", conversation=conversation)
    agent.journal.erase(conversation="a")
    assert (await agent.run("Hi", user="u")).calls[0].outcome == "rate_limited"


async def test_erasing_by_age_goes_by_the_last_activity(scripted, db):
    agent, _ = scripted(lambda _: "Hi.", db=db)
    for conversation in ("old", "revived"):
        await agent.run("Hi", conversation=conversation)
    moment = datetime.now(UTC)
    await agent.run("Hi", conversation="revived")
    assert agent.journal.erase(before=moment - timedelta(days=1)).erased == []
    assert agent.journal.erase(before=moment).erased == ["old"]
    with pytest.raises(SetupError, match="Say what"):
        agent.journal.erase()


@pytest.mark.parametrize(
    ("id", "which"),
    [
        ("chat-user-erika", {"user": "user-erika"}),
        ("erika@example.org/2026", {"conversation": "erika@example.org/2026"}),
        ("чат-Эрика", {"before": datetime(2100, 1, 1, tzinfo=UTC)}),
    ],
)
async def test_an_erased_conversation_gives_up_its_id_and_its_childs(scripted, db, id, which):
    billing = child_of([Call("note", {"text": "gated"}), "It waits.", "Noted.", "Hello again."], note)
    ask = Call("billing", {"message": "Note it"})
    agent, claude = scripted([ask, "Asked.", "Done.", ask, "Welcome."], billing, db=db)
    first = await agent.run("zebra", user="user-erika", conversation=id)
    await agent.approve(first.approvals[0].id, by="ops")
    before = agent.journal.conversations(containing="note")

    assert len(before) == 2 and agent.journal.erase(**which).erased == [id]
    assert [it.id for it in before if it.id.encode() in stored(agent, db)] == []
    erased = agent.journal.conversations()
    assert [(it.erased, it.cost) for it in erased] == [(True, it.cost) for it in before]
    assert [it.decided_by for it in agent.journal.approvals(conversation=erased[1].id, pending=False)] == [
        "ops"
    ]

    assert (await agent.run("Hi", user="user-erika", conversation=id)).text == "Welcome."
    assert "zebra" not in str(claude.requests[-1])
    assert [it.text for it in agent.journal.messages(id)] == ["Hi", "Welcome."]
    assert [it.name for it in agent.journal.calls(conversation=id)] == ["billing"]
    assert agent.journal.erase(**which).erased == [id]


class Held:
    """A tool that returns a personal value once it is released."""

    def __init__(self, **options):
        self.started, self.released = threading.Event(), threading.Event()

        @tool(**options)
        def fetch() -> str:
            """Fetches."""
            self.started.set()
            self.released.wait(30)
            return "zebra erika@example.org"

        self.tool = fetch


def assert_only_max_is_left(agent, db):
    assert [it.text for it in agent.journal.messages("c")] == ["Hi", "Hello, Max."]
    assert agent.journal.due() == [] and "erika" not in everything(agent) and "zebra" not in everything(agent)


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_message_waits_for_the_old_drivers_lock_and_gets_nothing_of_its_run(scripted, db, effect):
    held = Held(effect=effect)
    agent, _ = scripted([Call("fetch", {}), "Hello, Max."], held.tool, db=db)
    old = asyncio.create_task(agent.run("zebra", user="erika", conversation="c"))
    await eventually(held.started.is_set)
    agent.journal.erase(conversation="c", force=True)

    new = asyncio.create_task(agent.run("Hi", user="max", conversation="c"))
    await eventually(agent.journal.due)
    held.released.set()
    with pytest.raises(ToolrailError, match="erased"):
        await old
    await new
    assert_only_max_is_left(agent, db)


async def test_an_old_driver_cannot_commit_to_a_new_conversation_that_is_just_as_far(
    scripted, db, monkeypatch
):
    monkeypatch.setattr("toolrail.journal.db.locks.key_of", lambda name: id(asyncio.current_task()))
    first, second = Held(effect="write"), Held(effect="write")
    runs = []
    for user, held in (("erika", first), ("max", second)):
        agent, _ = scripted([Call("fetch", {}), f"Hello, {user}."], held.tool, db=db)
        runs.append(asyncio.create_task(agent.run("Hi", user=user, conversation="c")))
        await eventually(held.started.is_set)
        agent.journal.erase(user="erika", force=True)

    first.released.set()
    with pytest.raises(JournalError, match="erased"):
        await runs[0]
    assert "zebra" not in everything(agent)
    second.released.set()
    assert (await runs[1]).text == "Hello, max."


async def test_a_late_result_stays_out_of_the_conversation_that_has_its_id_now(scripted, db, monkeypatch):
    held, tried, post_late = Held(effect="write", timeout=0.05), [], Store.post_late

    def post_and_note(*given):
        try:
            post_late(*given)
        finally:
            tried.append(True)

    monkeypatch.setattr(Store, "post_late", post_and_note)
    agent, _ = scripted([Call("fetch", {}), "I will check.", "Hello, Max."], held.tool, db=db)
    assert (await agent.run("zebra", user="erika", conversation="c")).status == "needs_review"
    agent.journal.erase(conversation="c", force=True)
    await agent.run("Hi", user="max", conversation="c")

    held.released.set()
    await eventually(lambda: tried)
    assert_only_max_is_left(agent, db)


async def test_an_old_driver_starts_no_child_under_the_new_conversation(scripted, db, monkeypatch):
    monkeypatch.setattr("toolrail.journal.db.locks.key_of", lambda name: id(asyncio.current_task()))
    agent, _ = scripted([Call("billing", {"message": "zebra"})], child_of(["Fine."]), db=db)
    other, _ = scripted(["Hello, Max."], db=db)
    ask_child = Drivers.ask_child

    async def erase_first(*given):
        agent.journal.erase(conversation="c", force=True)
        await other.run("Hi", user="max", conversation="c")
        return await ask_child(*given)

    monkeypatch.setattr(Drivers, "ask_child", erase_first)
    with pytest.raises(ToolrailError, match="erased"):
        await agent.run("zebra", user="erika", conversation="c")
    assert_only_max_is_left(agent, db)


async def test_erasing_again_clears_the_log_that_a_reader_had_kept(scripted, sqlite_db, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    agent, _ = scripted(["Hi."])
    await agent.run("Hi", conversation="chat-erika")
    with contextlib.closing(sqlite3.connect(sqlite_db, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM toolrail_events").fetchall()
        with pytest.raises(JournalError, match="erase again"):
            agent.journal.erase(conversation="chat-erika")
    with pytest.raises(NotFoundError, match="If it was erased"):
        agent.journal.erase(conversation="chat-erika")
    assert b"erika" not in stored(agent, sqlite_db)


async def test_the_migration_takes_the_ids_of_what_the_last_release_erased(scripted, db, monkeypatch):
    billing = child_of([Call("note", {"text": "gated"}), "It waits."], note)
    agent, _ = scripted([Call("billing", {"message": "Note it"}), "Asked.", "Hi."], billing, db=db)
    await agent.run("Hi", user="erika", conversation="chat-erika")
    await agent.run("Hi", user="max", conversation="chat-max")
    old_ids = [it.id for it in agent.journal.conversations(user="erika")]
    with monkeypatch.context() as as_it_was:
        as_it_was.setattr(erasure, "_rename", lambda *_: None)
        agent.journal.erase(user="erika", force=True)
    costs = [it.cost for it in agent.journal.conversations()]
    await agent.aclose()
    back_to("0003", db)

    agent, _ = scripted(["Welcome."], db=db)
    _, child, top = agent.journal.conversations()
    assert len(old_ids) == 2 and [id for id in old_ids if id.encode() in stored(agent, db)] == []
    assert [it.cost for it in agent.journal.conversations()] == costs
    assert [it.conversation for it in agent.journal.calls()] == [top.id, child.id]
    assert [it.conversation for it in agent.journal.approvals(conversation=top.id, pending=False)] == [
        child.id
    ]
    assert len(agent.journal.messages("chat-max")) == 2
    assert (await agent.run("Hi", user="erika", conversation="chat-erika")).text == "Welcome."


def back_to(revision, db):
    """Puts a journal's rows into the tables of an earlier format."""
    with sa.create_engine(Database(db, create=False).url, poolclass=sa.NullPool).begin() as connection:
        rows = {it.name: connection.execute(it.select()).mappings().all() for it in metadata.sorted_tables}
        metadata.drop_all(connection)
        for name in ("toolrail_version", "toolrail_search_words"):
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")
        schema.migrate(connection, revision)
        earlier = sa.MetaData()
        earlier.reflect(connection, only=lambda name, _: name in rows)
        for table in earlier.sorted_tables:
            for row in rows[table.name]:
                connection.execute(table.insert(), {name: row[name] for name in row if name in table.c})
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ALTER SEQUENCE toolrail_conversations_number_seq RESTART 100")


LATER = datetime(2100, 1, 1, tzinfo=UTC)


async def test_age_does_not_erase_a_chat_that_waits_for_staff(scripted, db):
    agent, _ = scripted(["Hi."], db=db)
    await agent.run("Hi", conversation="c")
    await agent.take_over("c", by="rita")
    assert agent.journal.erase(before=LATER).skipped == ["c"]
    await agent.hand_back("c", by="rita")
    assert agent.journal.erase(before=LATER).erased == ["c"]


@pytest.mark.parametrize(
    "failure", [DeliveryError("Down.", retry_after=600), DeliveryError("No.", final=True)]
)
async def test_nor_one_whose_deliveries_wait_or_were_given_up(scripted, db, failure):
    def push(delivery):
        raise failure

    agent, _ = scripted(["Hi."], db=db, deliver=[push])
    await agent.run("Hi", conversation="c")
    await eventually(lambda: agent.journal.deliveries()[0].attempts)
    assert agent.journal.erase(before=LATER).skipped == ["c"]
    agent.journal.discard_delivery(agent.journal.deliveries()[0].id)
    assert agent.journal.erase(before=LATER).erased == ["c"]


async def test_nor_one_whose_run_is_paused_unless_it_is_forced_or_named(scripted, db):
    agent, _ = scripted(lambda _: Fault.status(401), db=db)
    for conversation in ("forced", "named"):
        with pytest.raises(ModelError):
            await agent.run("Hi", conversation=conversation)
    assert agent.journal.erase(before=LATER).skipped == ["forced", "named"]
    assert agent.journal.erase(conversation="named").erased == ["named"]
    assert agent.journal.erase(before=LATER, force=True).erased == ["forced"]


async def test_nor_one_whose_child_has_work(scripted, db):
    billing = child_of([Call("note", {"text": "gated"}), "It waits."], note)
    agent, _ = scripted([Call("billing", {"message": "Note it"}), "Asked."], billing, db=db)
    await agent.run("Hi", conversation="c")
    assert agent.journal.erase(before=LATER).skipped == ["c"]


async def test_nor_one_whose_customer_writes_while_older_ones_are_erased(scripted, db, monkeypatch):
    agent, _ = scripted(lambda _: "Hi.", db=db)
    await agent.run("Hi", conversation="c")
    moment, writing = datetime.now(UTC), Database.writing

    def write_first(self):
        monkeypatch.setattr(Database, "writing", writing)
        agent.run_sync("Me again", conversation="c")
        return writing(self)

    monkeypatch.setattr(Database, "writing", write_first)
    assert agent.journal.erase(before=moment).erased == []
    assert len(agent.journal.messages("c")) == 4
