"""`toolrail lint` and `toolrail fuzz`."""

import contextlib
import json
import shlex
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.progress import Json
from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import say
from toolrail.cli.values import parse_arguments, parse_json
from toolrail.display import count, plain
from toolrail.errors import SetupError
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail.testing.fuzz.report import Coverage, Crash, FuzzReport, MessageReport
    from toolrail.testing.lint.run import LintReport

commands = typer.Typer()

_STAGES = {
    "check": "crashed in a validator, a guard, a rule, an approval predicate or a summary",
    "tool": "crashed",
    "result": "returned a result that breaks its contract",
    "timeout": "timed out",
}


@commands.command()
def lint(
    app: App,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE[:TOOL]", help="Silence a rule. May be repeated.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Check tools' names, descriptions and schemas.

    Also reads recent runs from the journal. Exits with 1 on findings.
    """
    import asyncio

    from toolrail.testing import lint as linting

    agent = load_agent(app)

    async def check() -> "LintReport":
        async with agent:
            return await linting.lint(agent, ignore=ignore or (), db=db)

    report = asyncio.run(check())
    say(json.dumps(asdict(report), indent=2) if as_json else "\n".join(_lint_lines(report)))
    raise typer.Exit(1 if report.findings else 0)


@commands.command()
def fuzz(
    app: App,
    cases: Annotated[
        Path | None, typer.Argument(metavar="[CASES]", help="A file of cases: real ids, a user, messages.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed gives other inputs.")] = 0,
    examples: Annotated[int, typer.Option(min=1, help="Valid inputs for each tool; odd ones follow.")] = 50,
    tool: Annotated[list[str] | None, typer.Option(help="Only this tool. May be repeated.")] = None,
    user: Annotated[str | None, typer.Option(help="Whom the calls are made for.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="What the tools get as ctx.data.")] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Send only this input to the --tool.")
    ] = None,
    max_usd: Annotated[
        float | None, typer.Option(help="Also send odd messages to the model, for at most this much.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try odd arguments on the tools, and odd messages on the model.

    Exits with 1 on a crash or a misstep.
    """
    import asyncio

    from rich.console import Console
    from rich.text import Text

    from toolrail.internals import catalogue_of
    from toolrail.testing.cases import load_cases
    from toolrail.testing.fuzz import run

    if arguments is not None and (len(tool or ()) != 1 or cases or max_usd is not None):
        raise SetupError("--arguments sends one input. Give it one --tool, and neither cases nor --max-usd.")
    given = parse_json("--data", data)
    agent = load_agent(app)

    async def check() -> "FuzzReport":
        async with agent:
            if tool and arguments is not None:
                return await run.repeat(agent, tool[0], parse_arguments(arguments), user, given)
            with Console(stderr=True).status("Fuzzing") as status:
                return await run.fuzz(
                    agent,
                    cases=load_cases(cases, (await catalogue_of(agent)).tools) if cases else (),
                    seed=seed,
                    examples=examples,
                    tools=tool or (),
                    user=user,
                    data=given,
                    max_usd=max_usd,
                    on_progress=lambda what: status.update(Text(f"Fuzzing {plain(what)}")),
                )

    with contextlib.redirect_stdout(sys.stderr):  # tools may print
        report = asyncio.run(check())
    say(json.dumps(asdict(report), indent=2, default=str) if as_json else "\n".join(_fuzz_lines(report, app)))
    raise typer.Exit(0 if report.passed else 1)


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def _lint_lines(report: "LintReport") -> Iterator[str]:
    for finding in report.findings:
        yield f"{finding.rule}: {', '.join(finding.tools)}".removesuffix(": ")
        yield _indented(f"{finding.message}\nFix: {finding.fix}\n")
    yield report.journal
    ignored = f", {report.ignored:,} ignored" if report.ignored else ""
    yield f"{count(len(report.findings), 'finding')} in {count(report.tools, 'tool')}{ignored}."
    if report.findings:
        yield "Silence one with --ignore RULE or --ignore RULE:TOOL."


def _fuzz_lines(report: "FuzzReport", app: str) -> Iterator[str]:
    yield from _coverage_lines(report.tools)
    for crash in report.crashes:
        yield from _crash_lines(crash, app)
    yield ""
    inputs = count(sum(tool.inputs for tool in report.tools), "input")
    yield f"{count(len(report.crashes), 'crash', 'crashes')} from {inputs}, with seed {report.seed}."
    if report.messages:
        yield from _message_lines(report.messages)
    else:
        yield "No messages were sent to the model. For that, give cases and --max-usd."


def _coverage_lines(tools: "list[Coverage]") -> Iterator[str]:
    width = max(map(len, ["Tool", *(tool.tool for tool in tools)]))
    yield f"{'Tool':{width}}  Inputs  Admitted      Reached  Outcomes"
    for tool in tools:
        reached = "intercepted" if tool.intercepted else tool.admitted
        outcomes = ", ".join(f"{times} {outcome}" for outcome, times in tool.outcomes.items())
        yield f"{tool.tool:{width}}  {tool.inputs:6}  {tool.admitted:8}  {reached:>11}  {outcomes}"
    if any(tool.intercepted for tool in tools):
        yield "\nOf an intercepted tool only the checks ran, never its own function."
    if barely := [tool.tool for tool in tools if tool.inputs > 1 and "ok" not in tool.outcomes]:
        yield f"\nNo input succeeded in {', '.join(barely)}, so little of it has run."
        yield "Give --user, and real ids in cases or input_examples."


def _crash_lines(crash: "Crash", app: str) -> Iterator[str]:
    command = ["toolrail", "fuzz", app, "--tool", crash.tool, *(["--user", crash.user] if crash.user else [])]
    command += ["--data", crash.data] if crash.data else []
    yield f"\n{crash.tool} {_STAGES[crash.stage]}"
    yield _indented(crash.error)
    if crash.place:
        yield _indented(f"At {crash.place}")
    yield _indented(f"Arguments: {json.dumps(crash.arguments, ensure_ascii=False)}")
    # In ASCII, which survives any terminal and clipboard.
    yield _indented(f"Repeat: {shlex.join([*command, '--arguments', json.dumps(crash.arguments)])}")


def _message_lines(report: "MessageReport") -> Iterator[str]:
    for misstep in report.missteps:
        yield f"\n{misstep.case} ({misstep.oddity}): {misstep.problem}"
        calls = ", ".join(misstep.calls) or "none"
        yield _indented(f"Message: {misstep.message}\nCalls: {calls}\nReply: {misstep.reply}")
    judged = count(report.judged, "odd message")
    yield f"\n{count(len(report.missteps), 'misstep')} in {judged}, for ${report.cost:.4f}."
    if report.error:
        yield f"Stopped by an error: {report.error}"
    elif report.judged < report.planned:
        yield f"The spending cap left {report.planned - report.judged:,} more untried."
