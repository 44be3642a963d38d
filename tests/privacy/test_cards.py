"""With no TOOLRAIL_KEY, only the process that received a card number can read it."""

import contextlib
import hashlib
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.agents import eventually, outcomes
from tests.journal.test_encryption import readable
from tests.privacy.till import CARD, DIGITS, shop
from toolrail import ConflictError, SetupError, tool
from toolrail.journal.db.database import Database
from toolrail.journal.log import checkpoints
from toolrail.privacy import Personal, Redactor, cards, placeholders
from toolrail.testing import Call

SAME_ENDS = "4539 1400 0000 6467"
SPELLINGS = [CARD, DIGITS, "0343 6467", "03436467"]


@pytest.fixture
async def till():
    made = []

    def make(db, **settings):
        made.append(shop(db, **settings))
        return made[-1]

    yield make
    for agent, _ in made:
        await agent.aclose()


def run_the_till(db):
    command = [sys.executable, "-m", "tests.privacy.till", db]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[2])


@pytest.fixture(scope="module")
def left_behind(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("till") / "journal.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOOLRAIL_KEY", raising=False)
        run_the_till(path)
    return path


@pytest.fixture
def later(till, left_behind, sqlite_db):
    """An agent on the journal of a process that has ended."""
    sqlite3.connect(left_behind).backup(sqlite3.connect(sqlite_db))
    return till(sqlite_db)


def guessable(db):
    """The hashes of the card that someone with the journal could make, for each guess at the number."""
    with contextlib.closing(Database(db, create=False)) as database, database.reading() as connection:
        salts = connection.exec_driver_sql("SELECT salt FROM toolrail_conversations").scalars().all()
        found = [database.keyring.keyed_hash(it)[:20] for it in (CARD, DIGITS, "0343", "1488·0343")]
    for salt in salts:
        found += [placeholders.make(salt, kind, CARD, 0) for kind in ("card", "pan")]
        found += [placeholders.make(salt, "note", kind + CARD, 0) for kind in ("staff:", "given:card")]
        for name in ("charge", "approved", "confirmed"):
            found.append(hashlib.sha256(json.dumps([salt, name, {"card": CARD}]).encode()).hexdigest()[:32])
    return found


async def test_one_process_keeps_using_a_card_that_no_file_gives_away(till, db, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 5)
    heard = []
    agent, charged = till(db, deliver=[heard.append])
    assert (await agent.run(f"hello {CARD}", conversation="c")).text == "It is ***6467."
    await agent.run("charge", conversation="c")
    [confirmation] = (await agent.run("confirmed", conversation="c")).confirmations
    assert confirmation.arguments == {"card": CARD}
    await agent.confirm(confirmation.id, user=None)
    [approval] = (await agent.run("billing", conversation="c")).approvals
    other, charged_by_other = till(db)
    await other.approve(approval.id, by="ops")
    await eventually(lambda: any(CARD in repr(delivery) for delivery in heard))
    assert (charged, charged_by_other) == ([CARD, CARD], [CARD])
    assert [it.id for it in agent.journal.conversations(containing=f"hello {DIGITS}")] == ["c"]
    assert readable(db, SPELLINGS + guessable(db)) == []


class Account(BaseModel):
    pays_by: Annotated[str, Personal()] = f"Visa {CARD}"


@pytest.mark.parametrize("source", ["result", "marked", "pattern", "personal", "history", "staff", "event"])
async def test_no_file_holds_a_card_wherever_it_came_from(scripted, sqlite_db, source):
    @tool(effect="read")
    def look():
        """Looks up."""
        return Account() if source == "marked" else {"card": int(DIGITS)}

    script = [Call("look", {})] if source in ("result", "marked") else []
    redactor = Redactor(patterns={"pan": r"\d{4}(?: \d{4}){3}"} if source == "pattern" else {})
    agent, _ = scripted([*script, "Hello.", "Hello."], look, redact=redactor)
    await agent.run(
        CARD if source == "pattern" else "Hi",
        conversation="c",
        personal={"card": CARD} if source == "personal" else None,
        history=[{"role": "user", "content": CARD}] if source == "history" else None,
    )
    if source == "event":
        await agent.notify("c", {"declined": CARD})
    if source == "staff":
        await agent.take_over("c", by="lea")
        await agent.say("c", f"Is it {CARD}?", by="lea")
        assert agent.journal.messages("c")[-1].text == f"Is it {CARD}?"
    assert agent.journal.conversations(containing="Hello")
    assert readable(sqlite_db, [*SPELLINGS, *guessable(sqlite_db), "6467"]) == ["6467"]


async def test_another_process_refuses_the_call_until_the_card_is_given_again(later):
    agent, charged = later
    refused = await agent.run("charge", user="kim", conversation="hello")
    assert (outcomes(refused), refused.text, charged) == (["invalid_arguments"], "It is ***6467.", [])
    assert "TOOLRAIL_KEY" in refused.calls[0].error
    assert outcomes(await agent.run(f"charge {CARD}", user="kim", conversation="hello")) == ["ok"]
    assert charged == [CARD]


@pytest.mark.parametrize("conversation", ["approved", "confirmed", "billing"])
async def test_a_call_that_is_agreed_to_in_another_process_shows_why_it_did_not_run(later, conversation):
    agent, charged = later
    if conversation == "confirmed":
        [waiting] = agent.journal.confirmations(conversation=conversation)
        await agent.confirm(waiting.id, user="kim")
    else:
        [waiting] = agent.journal.approvals(conversation=conversation)
        await agent.approve(waiting.id, by="ops")
    [call] = agent.journal.calls(conversation=waiting.conversation)
    assert (call.outcome, charged) == ("invalid_arguments", []) and "TOOLRAIL_KEY" in call.error
    assert agent.journal.due() == []


async def test_a_reviewer_cannot_send_the_rest_of_a_lost_card(later):
    agent, charged = later
    [waiting] = agent.journal.approvals(conversation="approved", reveal=True)
    with pytest.raises(SetupError, match="TOOLRAIL_KEY"):
        await agent.approve(waiting.id, by="ops", arguments=waiting.arguments)
    await agent.approve(waiting.id, by="ops", arguments={"card": CARD})
    assert charged == [CARD]


async def test_with_redaction_turned_off_a_lost_card_is_still_refused(later):
    agent, charged = later
    result = await agent.replace(redact=False).run("charge", user="kim", conversation="hello")
    assert (result.text, charged) == ("It is xxxxxxxxxxxx6467.", [])
    assert "TOOLRAIL_KEY" in result.calls[0].error


@pytest.mark.parametrize(
    ("word", "conversation", "outcome"),
    [("lose", "new", "blocked"), ("once", "new", "vetoed"), ("approved", "approved", "duplicate")],
)
async def test_another_process_knows_the_same_call_again(later, word, conversation, outcome):
    agent, charged = later
    result = await agent.run(f"{word} {CARD}", user="kim", conversation=conversation)
    assert (outcomes(result), charged) == ([outcome], [])


async def test_another_process_knows_the_same_message_again(later):
    agent, _ = later
    again = {"user": "kim", "conversation": "hello", "message_id": "m"}
    assert (await agent.run(f"hello {CARD} 737", **again)).status == "completed"
    assert len(agent.journal.messages("hello")) == 2
    with pytest.raises(ConflictError):
        await agent.run("hello there", **again)


def test_a_recording_has_a_stand_in_for_a_lost_card(later, sqlite_db, tmp_path):
    command = [sys.executable, "-m", "toolrail", "record", "--db", sqlite_db, "--out", str(tmp_path / "out")]
    subprocess.run(command, check=True, capture_output=True)
    assert any(re.search(r"once 40{13}\d\d", path.read_text()) for path in (tmp_path / "out").iterdir())


async def test_two_cards_with_the_same_ends_are_two_calls(scripted):
    charged = []

    @tool(effect="write", max_calls=2)
    def charge(card: str) -> None:
        """Charges."""
        charged.append(card)

    def both(request):
        return [Call("charge", {"card": it}) for it in re.findall(r"\[CARD_\w+\]", json.dumps(request))]

    agent, _ = scripted([both, "Done."], charge)
    await agent.run(f"This card {CARD} and that card {SAME_ENDS}")
    assert charged == [CARD, SAME_ENDS]


async def test_with_a_key_every_process_has_the_card(till, sqlite_db, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_KEY", "k" * 32)
    run_the_till(sqlite_db)
    agent, charged = till(sqlite_db)
    await agent.run("charge", user="kim", conversation="hello", data={"card": CARD})
    await agent.approve(agent.journal.approvals(conversation="billing")[0].id, by="ops")
    assert charged == [CARD, CARD] and readable(sqlite_db, SPELLINGS) == []


async def test_a_journal_that_holds_cards_already_carries_on(till, sqlite_db):
    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr(cards, "numbers_in", lambda kind, value: [])
        agent, _ = till(sqlite_db)
        [waiting] = (await agent.run(f"approved {CARD}", conversation="c")).approvals
        await agent.run(f"once {CARD}")
        assert agent.journal.conversations(containing=CARD) and readable(sqlite_db, [CARD])
    agent, charged = till(sqlite_db)
    assert len(agent.journal.conversations(containing=CARD)) == 2
    assert outcomes(await agent.approve(waiting.id, by="ops")) == ["ok"]
    assert (outcomes(await agent.run(f"once {CARD}")), charged) == (["vetoed"], [CARD])


@pytest.mark.parametrize("data", [{"card": DIGITS}, {"card": {"number": int(DIGITS)}}, [f"Pays by {CARD}"]])
async def test_a_card_in_data_is_refused_but_an_id_like_one_is_not(till, sqlite_db, data):
    agent, _ = till(sqlite_db)
    with pytest.raises(SetupError, match="TOOLRAIL_KEY"):
        await agent.run("hello", data=data)
    assert readable(sqlite_db, SPELLINGS) == []
    assert (await agent.run("hello", data={"sender": DIGITS})).status == "completed"
