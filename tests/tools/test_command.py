import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from tests.agents import eventually, outcomes, results
from toolrail import Context, SetupError, Tool, ToolError, tool
from toolrail.testing import Call
from toolrail.tools import InvalidArguments

PRINT_ARGUMENTS = ["sh", "-c", 'for each; do printf "%s\\0" "$each"; done', "sh"]


async def call(item, raw, ctx=None):
    return await item.bind(ctx or Context(), item.validate(raw))()


def printer(*argv, **parameters):
    return Tool.from_command([*PRINT_ARGUMENTS, *argv], parameters, effect="read")


async def received(item, raw):
    return (await call(item, raw)).split("\0")[:-1]


@pytest.fixture
def script(tmp_path):
    """Makes a tool of a shell script, which runs in the test's folder."""

    def make(text, *argv, effect="write", **options):
        path = tmp_path / "job.sh"
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return Tool.from_command(["./job.sh", *argv], effect=effect, cwd=tmp_path, **options)

    return make


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@settings(max_examples=40)
@given(st.text() | st.sampled_from(["a b", "$(id)", "`id`", "a;b", "*", "'", "{other}", "a\nb", "-rf", "~"]))
async def test_a_value_arrives_as_one_argument_and_unchanged_or_is_refused(text):
    item = printer("{text}", "--name={text}", "{other}", text=str, other=int)
    if text.startswith("-") or "\0" in text:
        with pytest.raises(InvalidArguments, match="`text` must not"):
            item.validate({"text": text, "other": 1})
    else:
        assert await received(item, {"text": text, "other": 1}) == [text, f"--name={text}", "1"]


@pytest.mark.parametrize(
    ("argv", "raw"),
    [
        (["{a}", "{b}"], {"a": "x", "b": "--force"}),
        (["{a}{b}"], {"a": "", "b": "-f"}),
        (["{a}-{b}"], {"a": "", "b": "f"}),
        (["--", "rm", "{a}", "{b}"], {"a": "-r", "b": "x"}),
        (["{a}", "{b}"], {"a": "x", "b": "y" * 100_001}),
    ],
)
def test_a_value_that_cannot_be_an_argument_is_refused_before_anything_runs(argv, raw):
    with pytest.raises(InvalidArguments, match="must"):
        printer(*argv, a=str, b=str).validate(raw)


async def test_a_dash_may_follow_an_equals_sign_or_the_end_of_the_options():
    item = printer("--by={by}", "--", "{text}", "{by}", by=int, text=str)
    assert await received(item, {"by": -5, "text": "-x"}) == ["--by=-5", "--", "-x", "-5"]


async def test_typed_values_defaults_and_missing_options_are_written_plainly():
    item = printer(
        *("{euros}", "{dry}", "{unit}", "--since={since}", "{lines}", "{{x}}"),
        euros=Decimal,
        dry=bool,
        unit=Literal["web", "db"],
        since=Annotated[str | None, Field(default=None)],
        lines=Annotated[int, Field(default=50)],
    )
    raw = {"euros": "12.5", "dry": True, "unit": "db"}
    assert await received(item, raw) == ["12.5", "true", "db", "50", "{x}"]
    assert (await received(item, {**raw, "since": "today"}))[3] == "--since=today"


FIELDS = {"unit": {"enum": ["web", "db"]}, "lines": {"type": "integer", "default": 50}}


@pytest.mark.parametrize(
    "parameters", [FIELDS, {"type": "object", "properties": FIELDS, "required": ["unit"]}]
)
async def test_parameters_may_be_json_schema(parameters):
    item = printer("{unit}", "{lines}", **parameters)
    assert await received(item, {"unit": "web"}) == ["web", "50"]
    for raw in ({}, {"unit": "mail"}, {"unit": "web", "force": True}):
        with pytest.raises(InvalidArguments):
            item.validate(raw)


@pytest.mark.parametrize(
    ("argv", "settings", "message"),
    [
        ("echo {a}", {}, "one item for each argument"),
        ([], {}, "must start with the program"),
        (["{a}"], {}, "cannot hold a slot"),
        (["echo hello", "{a}"], {}, "'echo hello' is not found"),
        (["echo", "{b}"], {}, "the slot {b} is not in parameters"),
        (["echo"], {}, "a fills no slot"),
        (["echo", "{a}", "{}"], {}, "write it twice"),
        (["echo", "{a.real}"], {}, "write it twice"),
        (["echo", "{a"], {}, "write it twice"),
        (["echo", "--{a}"], {}, "could become an option"),
        (["echo", "-v{a}"], {}, "could become an option"),
        (["sh", "-c", "echo {a}"], {}, "would run as code"),
        (["env", "/bin/bash", "-o", "pipefail", "-ec", "--", "{a}"], {}, "would run as code"),
        ([sys.executable, "-c", "print({a})"], {}, "would run as code"),
        (["echo", "{a}"], {"parameters": {"a": list[str]}}, "to fill one argument"),
        (["echo", "{a}"], {"parameters": {"a": str | None}}, "a may be missing"),
        (["echo", "{b}"], {"parameters": {"a": Annotated[str, Field(alias="b")]}}, "cannot have an alias"),
        (["echo", "{a}"], {"nothing_happened": [0]}, "none that is in nothing_happened"),
        (["echo", "{a}"], {"nothing_happened": [-9]}, "exit codes from 0 to 255"),
        (["echo", "{a}"], {"env": {"PORT": 80}}, "env must be"),
        (["echo", "{a}"], {"cwd": "no/such/folder"}, "cwd must be a folder"),
    ],
)
def test_a_command_that_cannot_be_safe_is_refused_when_it_is_defined(argv, settings, message):
    with pytest.raises(SetupError, match=message):
        Tool.from_command(argv, effect="read", **{"parameters": {"a": str}, **settings})


def test_a_script_may_have_an_option_of_its_own_that_looks_like_inline_code():
    item = Tool.from_command(
        [sys.executable, "job.py", "-c", "{count}"], {"count": int}, effect="read", name="job"
    )
    assert item.validate({"count": 2}).data == {"count": 2}


async def test_a_program_gets_the_calls_identity_and_none_of_our_secrets(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    item = Tool.from_command(["env"], effect="read", env={"REGION": "eu"})
    printed = await call(item, {}, Context(user="erika", conversation="c1", idempotency_key="k1"))
    env = dict(line.split("=", 1) for line in printed.splitlines())
    basics = {"PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR"}
    assert {name: env[name] for name in env.keys() - basics} == {
        "REGION": "eu",
        "TOOLRAIL_USER": "erika",
        "TOOLRAIL_CONVERSATION": "c1",
        "TOOLRAIL_IDEMPOTENCY_KEY": "k1",
    }


async def test_long_output_is_bounded_and_the_program_runs_to_its_end(script, tmp_path):
    item = script("cat; yes erika@example.org | head -n 300000 | tee /dev/stderr; touch done")
    notice, kept = (await call(item, {})).split("\n", 1)
    assert "printed 5,400,000 bytes" in notice
    assert len(kept) == 1_000_000
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("ending", ["exit 0", "exit 2"])
@pytest.mark.parametrize("indent", [0, 10, 20])
async def test_the_cut_of_one_long_line_shows_no_part_of_a_card(scripted, script, ending, indent):
    line = "yes 'paid by 4111 1111 1111 1111' | head -n 50000 | tr '\\n' ' '"
    item = script(f"printf '{'x' * indent} '; {line}; {ending}", nothing_happened=[2])
    agent, claude = scripted([Call("job"), "Done."], item)
    await agent.run("Go")
    [result] = results(claude.requests[-1])
    assert "[CARD_" in result["content"]
    assert "4111" not in result["content"]


@pytest.mark.parametrize(
    ("ending", "effect", "outcome", "read"),
    [
        ("exit 0", "write", "ok", "printed"),
        ("exit 1", "write", "ok", "printed"),
        ("exit 2", "write", "error", "complaint"),
        ("exit 3", "write", "unknown", None),
        ("kill -9 $$", "write", "unknown", None),
        ("exit 3", "read", "error", None),
    ],
)
async def test_the_exit_code_decides_the_outcome(scripted, script, ending, effect, outcome, read):
    text = f"echo printed; echo complaint >&2; {ending}"
    item = script(text, effect=effect, success=[0, 1], nothing_happened=[2])
    agent, claude = scripted([Call("job"), "Done."], item)
    assert outcomes(await agent.run("Go")) == [outcome]
    sent = json.dumps(results(claude.requests[-1]))
    assert [word for word in ("printed", "complaint") if word in sent] == ([read] if read else [])


async def test_a_timeout_ends_the_whole_process_group(scripted, script, tmp_path):
    item = script("trap '' TERM; sleep 600 & echo $$ $! > pids; wait", timeout=2)
    agent, _ = scripted([Call("job"), "Done."], item)
    assert outcomes(await agent.run("Go")) == ["unknown"]
    parent, child = (tmp_path / "pids").read_text().split()
    await eventually(lambda: not is_running(parent) and not is_running(child))


async def test_a_service_that_a_program_starts_lives_on_and_does_not_hold_up_the_call(script):
    pid = (await call(script("sleep 60 & echo $!"), {})).strip()
    assert is_running(pid)
    subprocess.run(["kill", pid], check=True)


async def test_a_program_that_cannot_start_has_done_nothing(script, tmp_path):
    item = script("true")
    (tmp_path / "job.sh").unlink()
    with pytest.raises(ToolError, match="could not be started"):
        await call(item, {})


async def test_an_approved_command_runs_once_with_the_real_value(scripted, script, tmp_path):
    def send(request):
        return Call("job", {"to": request["messages"][0]["content"][0]["text"]})

    item = script('echo "$1" | tee -a sent', "{to}", parameters={"to": str}, approval=True)
    agent, claude = scripted([send, "It waits.", "Sent."], item)
    [approval] = (await agent.run("erika@example.org")).approvals
    assert not Path(tmp_path, "sent").exists()
    await agent.approve(approval.id, by="omar")
    assert Path(tmp_path, "sent").read_text() == "erika@example.org\n"
    assert "erika@example.org" not in json.dumps(claude.requests)


@pytest.mark.parametrize(
    "printed",
    [
        r"\033[1;32mklara@example.org\033[0m \033[31mDE89370400440532013000\033[m",
        r"\033[01;31m\033[Kklara\033[m\033[K@example.org DE8937\033[38;5;9m0400440532013000\033(B",
        r"\033]8;;mailto:x\033\\klara@example.org\033]8;;\007 D\bDE\bE89370400440532013000",
    ],
)
async def test_colours_hide_no_personal_value(script, scripted, tmp_path, printed):
    program = script(f"printf '{printed}'", effect="read")

    @tool(effect="read")
    def wrapper() -> dict:
        return {"output": subprocess.check_output(["sh", tmp_path / "job.sh"], text=True)}

    agent, _ = scripted([[Call("job", {}), Call("wrapper", {})], "Done."], program, wrapper)
    result = await agent.run("Go")
    direct, wrapped = (call.output for call in result.calls)
    assert re.fullmatch(r"\[EMAIL_\w+\] \[IBAN_\w+\]", direct) and wrapped == {"output": direct}
    assert await call(program, {}) == "klara@example.org DE89370400440532013000"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "shift_jis"])
async def test_output_in_another_encoding_is_refused_by_name_or_read(script, scripted, tmp_path, encoding):
    text = {"cp1252": "Jörg, 5 €", "shift_jis": "山田"}.get(encoding, "kim@example.org")
    (tmp_path / "out").write_bytes(text.encode(encoding))
    agent, _ = scripted([Call("job", {}), "Done."], script("cat out"))
    [record] = (await agent.run("Go")).calls
    assert record.outcome == "invalid_result" and "encoding=" in record.error
    with pytest.raises(ToolError, match="encoding="):
        await call(script("cat out >&2; exit 3", nothing_happened=[3]), {})
    assert await call(script("cat out", encoding=encoding), {}) == text
    with pytest.raises(SetupError, match="encoding must name one"):
        script("cat out", encoding="base64")
