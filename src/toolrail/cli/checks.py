"""`toolrail lint` and `toolrail fuzz`."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import plain
from toolrail.errors import SetupError
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail.testing.fuzz.report import Coverage, Crash, FuzzReport, MessageReport
    from toolrail.testing.lint import LintReport

commands = typer.Typer()

Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

_STAGES = {
    "check": "crashed in a validator, a guard, an approval predicate or a summary",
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
    """Check tools' names, descriptions and schemas, and recent runs. Exits 1 on findings."""
    import asyncio

    from toolrail.testing import lint as linting

    agent = load_agent(app)

    async def check() -> "LintReport":
        async with agent:
            return await linting.lint(agent, ignore=ignore or (), db=db)

    report = asyncio.run(check())
    _print([json.dumps(asdict(report), indent=2)] if as_json else _lint_lines(report))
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
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Send only this input to the --tool.")
    ] = None,
    max_usd: Annotated[
        float | None, typer.Option(help="Also send odd messages to the model, for at most this much.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Send odd arguments to the tools, and odd messages to the model. Exits 1 on a crash or a misstep."""
    import asyncio

    from rich.console import Console
    from rich.text import Text

    from toolrail.agent import runtime_of
    from toolrail.testing.cases import load_cases
    from toolrail.testing.fuzz import run

    if arguments is not None and (len(tool or ()) != 1 or cases or max_usd is not None):
        raise SetupError("--arguments sends one input. Give it one --tool, and neither cases nor --max-usd.")
    agent = load_agent(app)

    async def check() -> "FuzzReport":
        async with agent:
            if tool and arguments is not None:
                return await run.repeat(agent, tool[0], _object(arguments), user)
            with Console(stderr=True).status("Fuzzing") as status:
                return await run.fuzz(
                    agent,
                    cases=load_cases(cases, (await runtime_of(agent).catalogue()).tools) if cases else (),
                    seed=seed,
                    examples=examples,
                    tools=tool or (),
                    user=user,
                    max_usd=max_usd,
                    on_progress=lambda what: status.update(Text(f"Fuzzing {plain(what)}")),
                )

    report = asyncio.run(check())
    _print([json.dumps(asdict(report), indent=2, default=str)] if as_json else _fuzz_lines(report, app))
    raise typer.Exit(0 if report.passed else 1)


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"--arguments is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise SetupError('--arguments must be a JSON object, such as \'{"order_id": "ORD-123456"}\'.')
    return value


def _print(lines: Iterable[str]) -> None:
    typer.echo(plain("\n".join(lines)))


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def _lint_lines(report: "LintReport") -> Iterator[str]:
    for finding in report.findings:
        yield f"{finding.rule}: {', '.join(finding.tools)}".removesuffix(": ")
        yield _indented(f"{finding.message}\nFix: {finding.fix}\n")
    yield report.journal
    ignored = f", {report.ignored:,} ignored" if report.ignored else ""
    yield f"{_count(len(report.findings), 'finding')} in {_count(report.tools, 'tool')}{ignored}."
    if report.findings:
        yield "Silence one with --ignore RULE or --ignore RULE:TOOL."


def _fuzz_lines(report: "FuzzReport", app: str) -> Iterator[str]:
    yield from _coverage_lines(report.tools)
    for crash in report.crashes:
        yield from _crash_lines(crash, app)
    yield ""
    inputs = _count(sum(tool.inputs for tool in report.tools), "input")
    yield f"{_count(len(report.crashes), 'crash', 'crashes')} from {inputs}, with seed {report.seed}."
    if report.messages:
        yield from _message_lines(report.messages)
    else:
        yield "No messages were sent to the model. For that, give cases and --max-usd."


def _coverage_lines(tools: "list[Coverage]") -> Iterator[str]:
    width = max(map(len, ["Tool", *(tool.tool for tool in tools)]))
    yield f"{'Tool':{width}}  Inputs  Admitted      Reached  Outcomes"
    for tool in tools:
        reached = "intercepted" if tool.intercepted else tool.admitted
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in tool.outcomes.items())
        yield f"{tool.tool:{width}}  {tool.inputs:6}  {tool.admitted:8}  {reached:>11}  {outcomes}"
    if any(tool.intercepted for tool in tools):
        yield "\nOf an intercepted tool only the checks ran, never its own function."
    if barely := [tool.tool for tool in tools if tool.inputs > 1 and "ok" not in tool.outcomes]:
        yield f"\nNo input succeeded in {', '.join(barely)}, so little of it has run."
        yield "Give --user, and real ids in cases or input_examples."


def _crash_lines(crash: "Crash", app: str) -> Iterator[str]:
    command = ["toolrail", "fuzz", app, "--tool", crash.tool, *(["--user", crash.user] if crash.user else [])]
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
    judged = _count(report.judged, "odd message")
    yield f"\n{_count(len(report.missteps), 'misstep')} in {judged}, for ${report.cost:.4f}."
    if report.error:
        yield f"Stopped by an error: {report.error}"
    elif report.judged < report.planned:
        yield f"The spending cap left {report.planned - report.judged:,} more untried."
