import csv
import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from toolrail import SetupError, ToolError, tool
from toolrail.cli import audit
from toolrail.cli.times import parse_time
from toolrail.journal.db import schema
from toolrail.testing import Call, Fault

LOOKUP = Call("lookup_order", {"order_id": "ORD-088412"})
REFUND = Call("create_refund", {"order_id": "ORD-088412", "reason": "Broken."})
OWNER, OTHER = "CUST-00123", "CUST-00456"


@tool(effect="read")
def fail(text: str) -> str:
    """Fails with the text."""
    raise ToolError(text)


def rows(ran):
    assert ran.code == 0
    return [json.loads(line) for line in ran.out.splitlines()]


@pytest.mark.parametrize(
    "command",
    [
        "log",
        "show c1",
        "approvals",
        "approvals approve a1",
        "erase --user u",
        "migrate",
        "resume support_app",
        "approvals --app support_app",
        "approvals deny a1 --app support_app",
    ],
)
def test_a_missing_journal_is_named_and_not_created(toolrail, support, tmp_path, command):
    support([])
    code, out, err = toolrail(*command.split())
    assert (code, out) == (2, "") and f"There is no journal at {tmp_path / 'toolrail.db'}" in err
    assert list(tmp_path.iterdir()) == []


def test_the_option_outranks_the_environment(toolrail, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_DB", "from-env.db")
    assert "from-env.db" in toolrail("log").err
    assert "given.db" in toolrail("log", "--db", "given.db").err


@pytest.mark.parametrize("command", ["log --tool", "approvals --user", "erase --user", "run support_app"])
def test_an_argument_that_is_not_utf_8_is_refused(toolrail, command):
    code, _, err = toolrail(*command.split(), "M\udcfcller")
    assert (code, err) == (2, "Error: The argument 'M\\udcfcller' is not UTF-8. Convert it with iconv.\n")


def test_the_log_filters(toolrail, support, db):
    agent, _ = support([[LOOKUP, Call("search_orders")], "Here.", LOOKUP, "Not yours."], db=db)
    agent.run_sync("Hi", user=OWNER, conversation="c1")
    agent.run_sync("Hi", user=OTHER, conversation="c2")
    everything = [("c1", "lookup_order"), ("c1", "search_orders"), ("c2", "lookup_order")]
    for options, expected in {
        "": [0, 1, 2],
        f"--user {OWNER}": [0, 1],
        "--tool lookup_order": [0, 2],
        "--outcome error": [2],
        "--conversation c1 --tool lookup_order": [0],
        "--agent other": [],
        "--since 1h -n 2": [1, 2],
        "--until 1h": [],
    }.items():
        found = rows(toolrail("log", "--db", db, "--format", "jsonl", *options.split()))
        assert [(row["conversation"], row["name"]) for row in found] == [everything[i] for i in expected]
    assert toolrail("log", "--db", db, "--json") == toolrail("log", "--db", db, "--format", "jsonl")


def test_the_table_says_when_it_is_cut_and_an_export_is_whole(toolrail, support, monkeypatch):
    monkeypatch.setattr(audit, "TABLE_ROWS", 1)
    agent, _ = support([[LOOKUP, Call("search_orders")], "Here."])
    agent.run_sync("Hi", user=OWNER)
    _, out, err = toolrail("log")
    assert "search_orders" in out and "lookup_order" not in out and "newest 1" in err
    assert len(rows(toolrail("log", "--format", "jsonl"))) == 2


def test_text_stays_text_in_a_spreadsheet_and_in_the_table(toolrail, support):
    texts = ["=1+1", "@SUM(A1)", "-2", "+3", 'a;=1,"b"', "ä\x1b[2J\x9b\nb"]
    agent, _ = support(
        [[Call("fail", {"text": text}) for text in texts], "No."], tools=[fail.replace(max_calls=9)]
    )
    agent.run_sync("Hi", user="=cmd")
    table = list(csv.DictReader(io.StringIO(toolrail("log", "--format", "csv").out)))
    errors = ["'=1+1", "'@SUM(A1)", "'-2", "'+3", 'a;\'=1,"b"', "ä\\x9b\nb"]
    assert [row["error"] for row in table] == errors
    assert (table[0]["user"], json.loads(table[-1]["arguments"])) == ("'=cmd", {"text": texts[-1]})
    assert [row["error"] for row in rows(toolrail("log", "--format", "jsonl"))] == [*texts[:-1], "ä\x9b\nb"]
    assert "    error: ä\\x9b\\nb\n" in toolrail("log").out
    assert toolrail("show").out.replace("\n", "").isprintable()


def test_following_prints_a_row_again_each_time_it_changes(toolrail, support, db, monkeypatch):
    agent, _ = support([LOOKUP, "Here.", REFUND, "It waits.", "Paid."], db=db)
    agent.run_sync("Hi", user=OWNER)

    def stop():
        raise KeyboardInterrupt

    between_polls = [
        lambda: None,
        lambda: agent.run_sync("Refund it", user=OWNER),
        lambda: None,
        lambda: agent.approve_sync(agent.journal.approvals()[0].id, by="ops"),
        stop,
    ]

    class Clock:
        time = staticmethod(audit.time.time)
        sleep = staticmethod(lambda seconds: between_polls.pop(0)())

    monkeypatch.setattr(audit, "time", Clock)
    code, out, _ = toolrail("log", "--follow", "--format", "jsonl", "--db", db)
    assert code == 130
    assert [(row["name"], row["outcome"]) for row in map(json.loads, out.splitlines())] == [
        ("lookup_order", "ok"),
        ("create_refund", "pending_approval"),
        ("create_refund", "ok"),
    ]


def test_a_closed_pipe_ends_quietly_and_the_sdk_is_never_imported(support, tmp_path):
    agent, _ = support([LOOKUP, "Here."])
    agent.run_sync("Hi", user=OWNER)
    reader, writer = os.pipe()
    os.close(reader)
    code = "import sys; sys.modules['anthropic'] = None; from toolrail.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "show"], cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_show_tells_the_conversation_with_its_cost(toolrail, support):
    agent, _ = support([Fault.status(529), [LOOKUP, REFUND], "It waits.", "Paid to kim@example.org."])
    first = agent.run_sync("Refund it", user=OWNER, conversation="c1")
    second = agent.approve_sync(first.approvals[0].id, by="ops")
    out = toolrail("show", "c1").out
    labels = [label for line in out.splitlines()[3:-2] if (label := line[10:19].strip())]
    assert ", ".join(labels) == (
        "user, failed, request, call 1/2, call 2/2, rule, rule, approval, request, claude, end, "
        "decision, note, rule, rule, call, quote, request, claude, end"
    )
    assert out.endswith(f"${first.cost + second.cost:.4f}\n") and "kim@" not in out
    [story] = rows(toolrail("show", "--json"))
    assert (story["conversation"]["id"], story["moments"][0]["kind"]) == ("c1", "message")
    assert toolrail("show", "c2") == (2, "", "Error: There is no conversation 'c2'.\n")


def test_erase_skips_open_work_unless_forced(toolrail, support, db):
    agent, _ = support([LOOKUP, "Here.", REFUND, "It waits.", "Hi."], db=db)
    for id, user in [("done", OWNER), ("open", OWNER), ("other", OTHER)]:
        agent.run_sync("A private matter", user=user, conversation=id)
    erase = ("erase", "--db", db)
    assert toolrail(*erase, "--older-than", "1d") == (0, "Erased 0 conversations.\n", "")
    code, out, err = toolrail(*erase, "--user", OWNER)
    assert (code, out) == (1, "Erased 1 conversation.\n") and err.startswith("Skipped open:")
    forced = toolrail(*erase, "--conversation", "open", "--force", "--json")
    assert rows(forced) == [{"erased": ["open"], "skipped": []}]
    out = toolrail("show", agent.journal.conversations()[-1].id, "--db", db).out
    assert "erased" in out and "lookup_order" in out and "private" not in out and "ORD-" not in out
    assert rows(toolrail(*erase, "--older-than", "0s", "--json"))[0]["erased"] == ["other"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("", "Say what to erase"),
        ("--older-than 6m", "minutes or months"),
        ("--older-than 2999-01-01", "future"),
        ("--user=", "'--user': it is empty"),
        ("--older-than 90d --db=", "'--db': it is empty"),
    ],
)
def test_erase_refuses_to_guess(toolrail, options, problem):
    code, _, err = toolrail("erase", *options.split())
    assert code == 2 and problem in err


def test_times_are_ages_or_iso_in_utc():
    for text, hours in {"90min": 1.5, "12H": 12, " 2 days": 48, "1w": 168, "3600s": 1}.items():
        age = datetime.now(UTC) - parse_time("--since", text)
        assert age / timedelta(hours=1) == pytest.approx(hours, abs=0.02)
    midnight = datetime(2026, 3, 1, tzinfo=UTC)
    assert parse_time("--since", "2026-03-01") == parse_time("--since", "2026-03-01T01:00+01:00") == midnight
    for text in ["90", "", "yesterday", "-1d", "1/3/2026", "99999999999w"]:
        with pytest.raises(SetupError, match="--since cannot read"):
            parse_time("--since", text)


def test_migrate_runs_only_on_an_older_journal(toolrail, support, db, monkeypatch):
    support(["Hi."], db=db)[0].run_sync("Hi")
    assert f"is up to date (format {schema.HEAD})" in toolrail("migrate", "--db", db).out
    today, migrated = schema.HEAD, []
    monkeypatch.setattr(schema, "HEAD", "9999")
    monkeypatch.setattr(schema, "migrate", migrated.append)
    assert "Run `toolrail migrate`" in toolrail("log", "--db", db).err
    assert f"from format {today} to 9999" in toolrail("migrate", "--db", db).out and len(migrated) == 1


def test_migrate_leaves_other_files_alone(toolrail, tmp_path):
    with closing(sqlite3.connect("shop.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("not a database, " * 20)
    for name in ("shop.db", "notes.txt"):
        before = (tmp_path / name).read_bytes()
        code, _, err = toolrail("migrate", "--db", name)
        assert (code, (tmp_path / name).read_bytes()) == (2, before) and name in err
