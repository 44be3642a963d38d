"""Confirmations, rules, deferred calls and handover on the command line."""

import asyncio
import csv
import json
import sys
import types

import pytest

from tests.server import counter
from tests.server import desk as desks
from toolrail import Limits
from toolrail.rules import Once, Total

HERE = ("--user", "kim", "--conversation", "c")


@pytest.fixture
def desk(tmp_path):
    return desks.Desk(tmp_path)


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Makes the agent that commands find as `app`, with the default journal."""
    module = types.ModuleType("app")
    monkeypatch.setitem(sys.modules, "app", module)

    def make(**settings):
        module.agent = counter.build(tmp_path, db=tmp_path / "toolrail.db", **settings)
        return module.agent

    yield make
    asyncio.run(module.agent.aclose())


def test_run_shows_a_confirmation_and_takes_the_answer(toolrail, app, desk):
    agent = app()
    code, _, err = toolrail(
        "run", "app", "redirect kim@example.org\x1b[2J", *HERE, "--data", '{"tenant": 7}', "-q"
    )
    [asked] = agent.journal.confirmations()
    assert code == 8 and f"toolrail run APP --user=kim --confirm {asked.id}" in err
    assert "Move the parcel to kim@example.org" in err and "\x1b" not in err
    assert toolrail("approvals").out == "" and toolrail("approvals", "approve", asked.id).code == 2
    assert "another user" in toolrail("run", "app", "--confirm", asked.id, "--user", "max").err
    for both in (["hello"], ["--decline", asked.id]):
        assert "Give one of these" in toolrail("run", "app", *HERE, "--confirm", asked.id, *both).err
    assert desk.ledger == []

    code, out, _ = toolrail("run", "app", "--user", "kim", "--confirm", asked.id)
    assert (code, desk.ledger[0][3]) == (0, {"tenant": 7}) and "moved" in out
    assert "already confirmed" in toolrail("run", "app", "--user", "kim", "--decline", asked.id).err


def test_in_a_chat_only_the_command_confirms(toolrail, app, desk):
    agent = app()
    code, _, err = toolrail("chat", "app", *HERE, stdin=b"redirect moon\nyes\n/decline\nredirect home\n")
    assert (code, desk.ledger) == (0, []) and "Type /confirm or /decline." in err
    assert (
        "Nothing waits"
        in toolrail("chat", "app", "--user", "max", "--conversation", "c", stdin=b"/confirm").err
    )
    assert "Add the id" in toolrail("chat", "app", *HERE, stdin=b"/confirm cnf_other").err

    code, out, err = toolrail("chat", "app", *HERE, stdin=b"/confirm\n")
    assert code == 0 and "Move the parcel to home" in err and "moved" in out
    assert [call.outcome for call in agent.journal.calls()] == ["declined", "ok"]


def test_a_run_that_stops_short_says_so_and_a_failure_has_its_cause(toolrail, app):
    app(limits=Limits(iterations=1))
    code, out, _ = toolrail("run", "app", "lookup lamp")
    assert code == 5 and out.endswith("Please ask for less at a time.\n")
    assert toolrail("chat", "app", stdin=b"lookup lamp").out.endswith("Please ask for less at a time.\n")
    assert json.loads(toolrail("run", "app", "fail", "--json").out)["cause"] == "authentication"
    assert "--data is not JSON" in toolrail("run", "app", "hello", "--data", "{").err


def test_the_queue_and_the_log_name_the_rule(toolrail, app):
    app(
        tools=[
            desks.refund.replace(
                approval=False, rules=[Once("note"), Total("amount", at_most=10, otherwise="approval")]
            )
        ]
    )
    figures = "12.50 of 10 amount"
    assert figures in toolrail("run", "app", "refund broken", *HERE).err
    assert f"  why         Total(amount): {figures}" in toolrail("approvals").out
    table = toolrail("log").out
    assert f"rule: Total(amount) (approval): {figures}" in table and "rules passed: Once(note)" in table
    [row] = csv.DictReader(toolrail("log", "--format", "csv").out.splitlines())
    assert json.loads(row["verdicts"]) == json.loads(toolrail("log", "--json").out)["verdicts"]


def test_complete_brings_a_result_or_an_error(toolrail, app, desk):
    agent = app()
    for conversation in "ab":
        toolrail("run", "app", "export", "--conversation", conversation)
    first, second = (id for _, id in desk.ledger)
    assert "Pass --result JSON" in toolrail("complete", "app", first).err
    assert "--result is not JSON" in toolrail("complete", "app", first, "--result", "done").err
    for _ in range(2):
        code, out, _ = toolrail("complete", "app", first, "--result", '{"link": "here"}')
        assert code == 0 and "here" in out
    assert "already been completed" in toolrail("complete", "app", first, "--error", "No").err
    assert "Disk full" in toolrail("complete", "app", second, "--error", "Disk full").out
    assert [call.outcome for call in agent.journal.calls()] == ["ok", "error"]


def test_staff_take_over_write_and_hand_back(toolrail, app):
    delivered = []
    app(deliver=[delivered.append])
    toolrail("run", "app", "hello", *HERE)
    assert "Take it over" in toolrail("handovers", "say", "app", "c", "Hello").err
    assert toolrail("handovers", "take-over", "app", "c", "--by", "rita", "--reason", "Upset").code == 0
    assert toolrail("run", "app", "I am kim@example.org\x1b[2J", *HERE).code == 9
    assert toolrail("handovers", "say", "app", "c", "A new lamp is coming.", "--by", "rita").code == 0
    assert delivered[-1].text == "A new lamp is coming."

    listed = toolrail("handovers").out
    assert "taken over by rita: Upset" in listed and "kim@example.org" in listed and "\x1b" not in listed
    assert json.loads(toolrail("handovers", "--json").out)["messages"][-1]["by"] == "rita"
    assert "rita has" in toolrail("handovers", "hand-back", "app", "c", "--by", "max").err
    assert toolrail("handovers", "take-over", "app", "c", "--by", "max", "--instead-of", "rita").code == 0
    assert toolrail("handovers", "hand-back", "app", "c", "--by", "max").code == 0
    assert toolrail("handovers").err == "No conversation is with staff.\n"
    assert toolrail("run", "app", "say Bye.", *HERE).out == "Bye.\n"


def test_a_childs_approval_shows_what_the_customer_wrote_since(toolrail, app):
    app()
    assert toolrail("run", "app", "ask refund broken", *HERE).code == 3
    toolrail("run", "app", "STOP, I found it", *HERE)
    assert json.loads(toolrail("approvals", "--json").out)["written_since"] == ["STOP, I found it"]
