"""`toolrail test`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.progress import Json
from toolrail.cli.targets import App
from toolrail.cli.terminal import say
from toolrail.errors import SetupError
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail import Agent
    from toolrail.testing.cases import Case
    from toolrail.testing.cases.report import Report
    from toolrail.testing.cases.suite import Options, Suite

commands = typer.Typer()

_EXIT_CODES = {"passed": 0, "failed": 1, "incomplete": 2}


def _share(given: object) -> float:
    from toolrail.testing.cases.statistics import share

    try:
        return share(str(given))
    except ValueError:
        raise typer.BadParameter("write a share such as 0.1, or 10%.") from None


@commands.command()
def test(
    app: App,
    cases: Annotated[list[Path], typer.Argument(metavar="CASES", help="YAML, JSON or Python files.")],
    repeat: Annotated[int, typer.Option(metavar="N", help="Runs of each case.")] = 1,
    max_failure_rate: Annotated[
        float, typer.Option(parser=_share, metavar="SHARE", help="A case fails above this: 0.1 or 10%.")
    ] = 0,
    model: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="In place of the agent's. Repeat it to compare.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only cases with this in their name. Repeatable.")
    ] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", help="Runs at once.")] = 4,
    max_usd: Annotated[
        float | None, typer.Option(metavar="USD", help="The most to spend in all.  [default: 5]")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier --save. A case that got worse fails.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as JSON.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with plots and traces.")
    ] = None,
    json: Json = False,
) -> None:
    """Run behavioural cases against an agent, with no side effects.

    Exits with 1 if a case fails, and with 2 if API errors or the spending cap leave one undecided.
    """
    from rich.console import Console

    from toolrail.testing.cases.output import terminal
    from toolrail.testing.cases.output.junit import as_junit
    from toolrail.testing.cases.output.page import as_html
    from toolrail.testing.cases.output.saved import as_json
    from toolrail.testing.cases.suite import Options
    from toolrail.testing.recordings.files import write_text

    options = Options(
        repeat=repeat,
        models=model or (),
        concurrency=concurrency,
        max_failure_rate=max_failure_rate,
        max_usd=max_usd,
        baseline=baseline,
    )
    outputs = [(path, form) for path, form in ((save, as_json), (junit, as_junit), (html, as_html)) if path]
    _check_outputs([path for path, _ in outputs], inputs=[*cases, *([baseline] if baseline else [])])
    with contextlib.redirect_stdout(sys.stderr):  # tools may print
        report, interrupted = _run(load_agent(app), cases, only or [], options)
    try:
        if json:
            say(as_json(report), end="")
        else:
            terminal.show(report, Console())
    finally:  # the runs were paid for, also if nobody reads stdout
        for path, form in outputs:
            write_text(form(report), path)
    raise typer.Exit(130 if interrupted else _EXIT_CODES[report.verdict])


def _run(agent: "Agent", files: list[Path], only: list[str], options: "Options") -> tuple["Report", bool]:
    """The report, and whether Ctrl-C cut it short."""
    import asyncio
    import logging

    from toolrail.testing.cases.suite import Suite

    suite = None

    async def run() -> "Report":
        nonlocal suite
        async with agent:
            suite = Suite(agent, await _load(agent, files, only), options)
            return await _with_progress(suite)

    # Retries and crashes are in the report. Logged as well, they would tear the progress bar.
    logging.getLogger("toolrail").addHandler(quiet := logging.NullHandler())
    try:
        return asyncio.run(run()), False
    except KeyboardInterrupt:
        if suite is None:
            raise
        suite.report.notes.append("Interrupted.")
        return suite.report, True
    finally:
        logging.getLogger("toolrail").removeHandler(quiet)


async def _load(agent: "Agent", files: list[Path], only: list[str]) -> list["Case"]:
    from toolrail.internals import catalogue_of
    from toolrail.testing.cases import load_cases

    tools = (await catalogue_of(agent)).tools
    cases: dict[str, Case] = {}
    for file in dict.fromkeys(files):
        for case in load_cases(file, tools):
            if cases.setdefault(case.name, case) is not case:
                raise SetupError(f"{file}: an earlier file also has a case named {case.name!r}. Rename one.")
    chosen: set[str] = set()
    for text in only:
        if not (names := {name for name in cases if text.casefold() in name.casefold()}):
            raise SetupError(f"No case has {text!r} in its name. Check --only.")
        chosen |= names
    return [case for name, case in cases.items() if name in chosen or not only]


async def _with_progress(suite: "Suite") -> "Report":
    from rich import progress
    from rich.console import Console

    from toolrail.testing.cases.output import wording

    report, console = suite.report, Console(stderr=True)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, "{task.description}", console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=sum(result.planned for result in report.results))

        def advance() -> None:
            failed = sum(result.count("failed") for result in report.results)
            bar.update(task, advance=1, description=f"{failed} failed, {wording.dollars(report.spent)}")

        return await suite.run(advance)


def _check_outputs(paths: list[Path], inputs: list[Path]) -> None:
    """Before the runs, which cost money."""
    import os

    taken = {path.resolve() for path in inputs}
    for path in paths:
        if path.resolve() in taken:
            raise SetupError(
                f"{path} is already used by this command, and would be overwritten. Name another."
            )
        taken.add(path.resolve())
        nearest = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
        if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
            raise SetupError(f"{path} cannot be written. Name a file in a folder that you may write to.")
