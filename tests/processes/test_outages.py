"""The journal cannot be written for a while."""

import asyncio
import itertools
import resource
import signal

import psycopg
import pytest
import sqlalchemy as sa

from tests.database import database_of
from tests.processes import story
from tests.processes.children import at
from tests.processes.shop import wait_until
from toolrail import JournalError
from toolrail.journal.log import conversations
from toolrail.testing import Call


class Outage:
    """SQLite: this process can write no page to any file. PostgreSQL: this database shuts everyone out."""

    def __init__(self, db):
        self._url = sa.make_url(db) if "://" in db else None
        self._limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def begin(self):
        if self._url is None:
            # Less than a page and its header, but room enough for the ledgers.
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, self._limits[1]))
        else:
            self._administer(
                "ALTER DATABASE {} ALLOW_CONNECTIONS false",
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{}'",
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{}'",
            )

    def end(self):
        if self._url is None:
            resource.setrlimit(resource.RLIMIT_FSIZE, self._limits)
        else:
            self._administer("ALTER DATABASE {} ALLOW_CONNECTIONS true")

    def _administer(self, *statements):
        server = self._url.set(database="postgres").render_as_string(hide_password=False)
        with psycopg.connect(server, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement.format(self._url.database))


async def live_through(point, shop, name, recovery):
    """Gives the error and what the tools had done by then, or None if the story has no such point."""
    outage = Outage(shop.db)
    at(point, outage.begin)
    async with shop.agent() as agent:
        try:
            await story.send(agent, name)
        except JournalError as error:
            with pytest.raises(JournalError):
                await agent.run("Hello?", user=name, conversation=name)
            done = shop.effects(name)
            outage.end()
            await recovery(agent, name)
            await story.sweep(agent, name)
            return str(error), done
        outage.end()
        return None


async def outage_at(point, name, recovery, shop, fake, spawn):
    """Holds all that holds after a kill, and more: as the process lives, no outcome is unknown."""
    seen = spawn(live_through, point, shop, name, recovery).result()
    if seen:
        assert seen[0].startswith("The journal at ") and "resume once it is back" in seen[0]
        async with shop.agent() as agent:
            story.check(shop, fake, agent, name, [])
    return seen and [effect["tool"] for effect in seen[1]]


@pytest.mark.parametrize("tool", ["tag", "email", "refund"])
async def test_a_result_that_could_not_be_stored_is_kept_and_nothing_else_starts(open_shop, spawn, tool):
    shop, fake = open_shop(story.model)

    done = await outage_at(f"{tool} has acted", "ann", story.send, shop, fake, spawn)

    order = ["tag", "email", "refund"]
    assert [name for name in done if name != "lookup"] == order[: order.index(tool) + 1]
    assert [effect["tool"] for effect in shop.effects("ann") if effect["tool"] != "lookup"] == order


async def test_no_tool_runs_if_its_start_cannot_be_stored(open_shop, spawn):
    shop, fake = open_shop(story.model)

    # The first three note the rules, take the conversation, and store the request.
    assert await outage_at("after commit 3", "ann", story.sweep, shop, fake, spawn) == []

    assert len(fake.usages) == 5  # the reply that could not be stored is asked for again
    assert sorted((effect["tool"], effect["order"]) for effect in shop.effects("ann")) == sorted(story.CALLS)


async def test_an_idempotent_call_that_an_outage_cut_short_is_run_again(open_shop, spawn):
    shop, fake = open_shop(story.model)

    await outage_at("lookup has acted", "ann", story.sweep, shop, fake, spawn)

    async with shop.agent() as agent:
        assert [call.outcome for call in agent.journal.calls(tool="tag")] == ["ok"]


async def send_email(shop, stay=False):
    outage = Outage(shop.db)
    at("email has acted", outage.begin)
    async with shop.agent() as agent:
        with pytest.raises(JournalError):
            await agent.run("Tell the warehouse", user="ann", conversation="chat")
        outage.end()
        if stay:
            shop.signal("back")
            shop.wait_for("the kill")


async def test_a_kept_result_is_stored_unasked_once_the_journal_is_back(open_shop, spawn):
    shop, _ = open_shop([Call("email", {"order": "A"}), "Sent."])
    child = spawn(send_email, shop, True)
    shop.wait_for("back")
    async with shop.agent() as agent:
        wait_until(lambda: story.mail(agent, "chat") or agent.journal.calls(outcome="ok"))
        child.send(signal.SIGKILL)
        assert child.was_killed()

        assert agent.journal.due() == ["chat"]
        result = await agent.resume("chat")
    assert (result.status, result.text, result.calls[0].output) == ("completed", "Sent.", "email done for A")


async def test_a_kept_result_is_stored_when_the_agent_closes(open_shop, spawn):
    shop, _ = open_shop([Call("email", {"order": "A"}), "Sent."])
    spawn(send_email, shop).result()

    async with shop.agent() as agent:
        result = await agent.resume("chat")
    assert (result.status, result.calls[0].output) == ("completed", "email done for A")


async def lose_the_lock(shop):
    def blink():
        outage = Outage(shop.db)
        outage.begin()
        outage.end()
        shop.signal("unlocked")
        shop.wait_for("taken")

    at("email begins", blink)
    async with shop.agent() as agent:
        with pytest.raises(JournalError, match="taken over"):
            await agent.run("Tell the warehouse", user="ann", conversation="chat")


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_a_live_writer_that_lost_its_lock_is_waited_for(open_shop, spawn):
    shop, _ = open_shop([Call("email", {"order": "A"}), "Sent."])
    child = spawn(lose_the_lock, shop)
    shop.wait_for("unlocked")
    async with shop.agent() as agent:
        resumed = asyncio.create_task(agent.resume("chat"))
        await asyncio.to_thread(wait_until, lambda: epoch(agent) == 2)
        shop.signal("taken")
        result = await resumed
    child.result()

    assert (result.status, result.calls[0].output) == ("completed", "email done for A")
    assert len(shop.effects("ann")) == 1


def epoch(agent):
    with database_of(agent.journal).reading() as connection:
        return conversations.find(connection, "chat").epoch


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("side", ["before", "after"])
async def test_an_outage_at_every_commit_leaves_no_outcome_unknown(open_shop, spawn, side):
    shop, fake = open_shop(story.model)
    for number, recovery in enumerate(itertools.cycle(story.RECOVERIES), 1):
        if await outage_at(f"{side} commit {number}", f"story-{number}", recovery, shop, fake, spawn) is None:
            break
    assert number >= story.COMMITS
