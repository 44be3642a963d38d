import json
import shlex
import subprocess
import sys
import uuid

import pytest
from typer.testing import CliRunner

from toolrail import JournalError, SetupError
from toolrail.cli import app

APP = '''
from toolrail import Agent, tool

@tool(effect="read")
def get_order(note: str) -> int:
    """Gets the state and the tracking number of a purchase. Use it when asked about delivery."""
    {body}

@tool(effect="write")
def {second}() -> None:
    """Marks the parcel as wrapped for a birthday. Use it when asked about gifts."""

agent = Agent("shop", tools=[get_order, {second}])
'''
CRASH = 'if "😀" in note: raise ValueError("no glyph \\x1b[2J")\n    return 1'


@pytest.fixture
def write_app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(body="return 1", second="wrap_gift"):
        path = tmp_path / f"app_{uuid.uuid4().hex}.py"
        path.write_text(APP.format(body=body, second=second), encoding="utf-8")
        return f"{path.name}:agent"

    return write


def toolrail(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_lint_catches_two_confusable_tools_and_passes_without_them(write_app, tmp_path):
    clean = toolrail("lint", write_app())
    assert (clean.exit_code, clean.stdout.splitlines()[-1]) == (0, "0 findings in 2 tools.")

    planted = write_app(second="fetch_order")
    result = toolrail("lint", planted)
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:2] == [
        "confusable-tools: get_order, fetch_order",
        "    get_order and fetch_order have names that mean the same.",
    ]
    [finding] = json.loads(toolrail("lint", planted, "--json").stdout)["findings"]
    assert (finding["rule"], finding["tools"]) == ("confusable-tools", ["get_order", "fetch_order"])

    silenced = toolrail("lint", planted, "--ignore", "confusable-tools:fetch_order")
    assert (silenced.exit_code, silenced.stdout.splitlines()[-1]) == (0, "0 findings in 2 tools, 1 ignored.")
    with pytest.raises(JournalError, match="There is no journal"):
        toolrail("lint", planted, "--db", "missing.db")
    assert list(tmp_path.glob("*.db*")) == []


def test_fuzz_prints_a_command_that_repeats_the_crash(write_app):
    result = toolrail("fuzz", write_app(CRASH), "--examples", "2", "--user", "ann o'neil")
    assert result.exit_code == 1
    assert 'Arguments: {"note": "😀"}' in result.stdout
    assert "ValueError: no glyph" in result.stdout and "\x1b" not in result.stdout
    assert "intercepted" in next(line for line in result.stdout.splitlines() if line.startswith("wrap_gift"))

    _, command, name, *options = shlex.split(result.stdout.partition("Repeat: ")[2].splitlines()[0])
    again = toolrail(command, name, *options, "--json")
    [crash] = json.loads(again.stdout)["crashes"]
    assert (again.exit_code, crash["arguments"], crash["user"]) == (1, {"note": "😀"}, "ann o'neil")
    assert toolrail(command, write_app(), *options).exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--arguments", "{}"], "Give it one --tool"),
        (["--tool", "get_order", "--arguments", "{note}"], "not JSON"),
        (["--tool", "get_order", "--arguments", "[]"], "must be a JSON object"),
        (["missing.yaml"], "cannot be read"),
    ],
)
def test_fuzz_refuses_what_it_cannot_use(write_app, options, message):
    with pytest.raises(SetupError, match=message):
        toolrail("fuzz", write_app(), *options)


@pytest.mark.long
def test_two_processes_with_one_seed_and_no_key_report_the_same(write_app):
    command = [sys.executable, "-m", "toolrail", "fuzz", write_app(CRASH), "--examples", "10", "--seed", "7"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, first.stderr) == (1, "")
    assert first.stdout == second.stdout


def test_what_a_tool_prints_stays_out_of_the_json(write_app):
    app = write_app('print("looking")\n    return 1')
    result = toolrail("fuzz", app, "--tool", "get_order", "--arguments", '{"note": ""}', "--json")
    assert (json.loads(result.stdout)["crashes"], result.stderr) == ([], "looking\n")
