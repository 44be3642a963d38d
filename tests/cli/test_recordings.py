import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from toolrail import JournalError, SetupError
from toolrail.cli import app, recordings, testing
from toolrail.testing import Call, FakeClaude
from toolrail.testing.cases import load_cases

APP = '''
from toolrail import Agent, tool

@tool(effect="read")
def get_ticket(ticket: str) -> dict:
    """Gets a ticket. Its status is open or resolved."""
    return {"status": "resolved", "email": "kim@home.test"}

@tool(effect="write", approval=True)
def reopen_ticket(ticket: str, note: str) -> str:
    """Reopens a ticket."""
    raise AssertionError("it must never run")

agent = Agent("desk", tools=[get_ticket, reopen_ticket])
'''
GET = Call("get_ticket", {"ticket": "T-1"})
REOPEN = Call("reopen_ticket", {"ticket": "T-1", "note": "It is still broken."})


class Project:
    """A folder with an app, which can be edited between commands."""

    def __init__(self, folder):
        self.folder, self.source = folder, APP

    def agent(self, name=None, db=None):
        namespace = {}
        exec(self.source, namespace)
        return namespace["agent"].replace(db=db) if db else namespace["agent"]

    def edit(self, old, new):
        assert old in self.source
        self.source = self.source.replace(old, new)

    def converse(self, consent=True):
        agent = self.agent().replace(client=FakeClaude([GET, REOPEN, "It waits."]).client())
        return agent.run_sync("T-1 is not fixed", user="kim-0815", consent=consent).conversation

    def run(self, command, exit_code=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    monkeypatch.setattr(recordings, "load_agent", project.agent)
    return project


@pytest.mark.parametrize("command", ["record", "record --app app.py", "drift app.py"])
def test_no_journal_is_created(project, command):
    with pytest.raises(JournalError, match=r"toolrail\.db"):
        project.run(command)
    assert list(project.folder.iterdir()) == []


def test_without_consent_nothing_is_written(project):
    project.converse(consent=False)
    assert "consent=True" in project.run("record")
    assert not (project.folder / "recordings").exists()


def test_replay_passes_until_an_approval_is_dropped(project):
    project.converse()
    assert "Wrote 1 recording." in project.run("record")
    assert "1 the same, 0 different" in project.run("replay app.py recordings --offline")
    project.edit(", approval=True", "")
    assert "reopen_ticket needed approval" in project.run("replay app.py recordings --offline", 1)


def test_replay_asks_the_model_unless_offline(project, monkeypatch):
    project.converse()
    project.run("record")
    with FakeClaude([Call("get_ticket", {"ticket": "T-2\x1b[2J\u202e"}), REOPEN, "It waits."]).serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        output = project.run("replay app.py recordings", 1)
    assert r'got "T-1" for `ticket`, and now gets "T-2\u001b[2J\u202e"' in output


def test_a_recording_becomes_a_case_in_one_step(project):
    project.converse()
    path = project.run("record").splitlines()[0]
    project.run(f"record --from {path} --as-cases cases.yaml")
    [case] = load_cases(project.folder / "cases.yaml", ["get_ticket", "reopen_ticket"])
    assert case.must_call == [{"get_ticket": {"ticket": "T-1"}}, {"reopen_ticket": {"ticket": "T-1"}}]
    assert case.mocks == {"get_ticket": [{"result": {"status": "resolved", "email": "person1@example.com"}}]}
    assert (case.user, case.messages, case.expect_status) == (
        "xxx-9999",
        ["T-1 is not fixed"],
        ["pending_approval"],
    )
    with pytest.raises(SetupError, match="exists"):
        project.run("record --as-cases cases.yaml")


@pytest.mark.parametrize(("script", "exit_code"), [([GET, REOPEN], 0), ([REOPEN, GET], 1)])
def test_the_case_passes_only_for_the_recorded_behaviour(project, monkeypatch, script, exit_code):
    project.converse()
    project.run("record --as-cases cases.yaml")
    today = project.agent().replace(client=FakeClaude([*script, "It waits."]).client())
    monkeypatch.setattr(testing, "load_agent", lambda app: today)
    project.run("test app.py cases.yaml", exit_code)


def test_with_the_app_a_case_leaves_out_fields_that_the_model_made_up(project):
    function = {"name": "get_ticket", "arguments": {"ticket": "T-1", "verbose": True}}
    log = [
        {"role": "user", "content": "T-1?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "{}"},
    ]
    (project.folder / "log.json").write_text(json.dumps(log))
    project.run("record --from log.json --app app.py --as-cases cases.yaml")
    [case] = load_cases(project.folder / "cases.yaml", None)
    assert case.must_call == [{"get_ticket": {"ticket": "T-1"}}]


def test_a_log_with_a_bad_line_writes_nothing(project):
    good = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    (project.folder / "log.jsonl").write_text(f"{good}\n{{}}\n")
    with pytest.raises(SetupError, match="line 2"):
        project.run("record --from log.jsonl")
    assert not (project.folder / "recordings").exists()


@pytest.mark.parametrize("source", ["", "recordings"], ids=["journal", "recordings"])
def test_drift_passes_until_resolved_becomes_closed(project, source):
    project.converse()
    project.run("record")
    assert "0 findings in 1 output." in project.run(f"drift app.py {source}")
    project.edit('"resolved",', '"closed",')
    project.converse()
    project.run("record")
    output = project.run(f"drift app.py {source}", 1)
    assert 'get_ticket: `status` is "closed" in 1 of 2 outputs' in output
    assert "Not checked, for want of outputs: reopen_ticket." in output


def test_drift_reads_the_journal_since_a_time(project):
    project.converse()
    assert "in 1 output." in project.run("drift app.py --since 1h")
    assert "in 0 outputs." in project.run("drift app.py --since 2999-01-01")


def test_the_snapshot_check_passes_until_a_definition_changes(project):
    check = "drift app.py --snapshot tools.json --check"
    with pytest.raises(SetupError, match=r"tools\.json cannot be read"):
        project.run(check)
    project.run("drift app.py --snapshot tools.json")
    assert "up to date" in project.run(check)

    project.edit("open or resolved", "open or closed")
    project.edit("get_ticket, reopen_ticket]", "get_ticket]")
    output = project.run(check, 1)
    assert '+    "Gets a ticket. Its status is open or closed."' in output
    assert "reopen_ticket was removed" in output
    project.run(check, 1)  # checking does not update it
    project.run("drift app.py --snapshot tools.json")
    project.run(check)


def test_a_snapshot_never_replaces_another_file(project):
    (project.folder / "package.json").write_text("{}")
    with pytest.raises(SetupError, match="not a snapshot"):
        project.run("drift app.py --snapshot package.json")
    assert (project.folder / "package.json").read_text() == "{}"


@pytest.mark.long
def test_offline_replay_in_a_real_process_with_no_key(project):
    project.converse()
    project.run("record")
    (project.folder / "app.py").write_text(APP)
    command = [sys.executable, "-m", "toolrail", "replay", "app.py:agent", "recordings", "--offline"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("1 recording: 1 the same, 0 different.\n")
