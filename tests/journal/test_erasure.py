from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.agents import last_texts, results
from toolrail import AccessError, Limits, SetupError, tool
from toolrail.journal.journal import database_of
from toolrail.journal.tables import metadata
from toolrail.testing import Call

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


async def test_a_users_text_and_name_are_in_no_row_and_no_file(scripted, db):
    agent, _ = scripted(echo, note, db=db)
    await agent.run("giraffe", user="other", conversation="kept")
    await agent.run("zebra erika@example.org", user="user-erika", conversation="done")
    await agent.run("zebra gated", user="user-erika", conversation="open")
    assert all(trace in everything(agent) for trace in TRACES)

    erasure = agent.journal.erase(user="user-erika")
    assert (erasure.erased, erasure.skipped) == (["done"], ["open"])
    assert agent.journal.erase(user="user-erika", force=True).erased == ["open"]

    files = [] if "://" in db else list(Path(db).parent.iterdir())
    stored = everything(agent).encode() + b"".join(file.read_bytes() for file in files)
    assert [trace for trace in TRACES if trace.encode() in stored] == [] and b"giraffe" in stored
    assert (agent.journal.approvals(), agent.journal.due()) == ([], [])
    row = agent.journal.calls(conversation="done")[0]
    assert (row.name, row.outcome, row.user, row.arguments, row.output) == ("note", "ok", None, None, None)
    with pytest.raises(AccessError, match="erased"):
        await agent.run("Hi", user="user-erika", conversation="done")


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
