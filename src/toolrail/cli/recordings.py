"""`toolrail record`, `replay` and `drift`."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import line, say
from toolrail.cli.times import parse_time
from toolrail.display import count
from toolrail.errors import SetupError
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail import Agent, Tool
    from toolrail.journal import Journal
    from toolrail.privacy import Redactor
    from toolrail.testing.drift import Sample
    from toolrail.testing.recordings.format import Recording

commands = typer.Typer()

_UNDETECTED = "Names and addresses in free text are not detected, so read before you commit."


@commands.command()
def record(
    conversations: Annotated[list[str] | None, typer.Argument(help="Only these conversations.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the recordings.")] = Path("recordings"),
    source: Annotated[
        Path | None, typer.Option("--from", help="Read a chat log or a recording instead.")
    ] = None,
    as_cases: Annotated[Path | None, typer.Option(help="Write a new YAML file of cases instead.")] = None,
    app: Annotated[
        str | None, typer.Option("--app", metavar="APP", help="Use this agent's journal and redaction rules.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, max=10**9, help="Only the newest N.")
    ] = None,
    db: Db = None,
) -> None:
    """Export consented conversations as fixtures.

    Personal data is replaced by stand-ins.
    """
    from toolrail.testing.recordings.chatlogs import import_file
    from toolrail.testing.recordings.export import export_consented
    from toolrail.testing.recordings.files import save_recording

    if source and (conversations or db or limit):
        raise SetupError("--from reads a whole file, so it goes with no conversation id, --db or --limit.")
    agent = load_agent(app, db) if app else None
    if source:
        recordings = dict(import_file(source, _redactor(agent)))
    else:
        with closing(_journal(agent, db)) as journal:
            recordings = export_consented(
                journal,
                _redactor(agent),
                ids=conversations,
                agent=agent.name if agent else None,
                limit=limit,
                on_unrecordable=lambda error: _say(str(error)),
            )
        if not recordings:
            _say("No conversation with a reply has consent. Mark one with agent.run(..., consent=True).")
            return
    if as_cases:
        _save_cases(recordings, as_cases, _tools_of(agent) if agent else [])
        return
    for name, recording in recordings.items():
        save_recording(recording, out / name)
        _say(str(out / name))
    _say(f"Wrote {count(len(recordings), 'recording')}. {_UNDETECTED}")


def _save_cases(recordings: dict[str, "Recording"], path: Path, tools: list["Tool"]) -> None:
    from toolrail.testing.cases import dump_cases
    from toolrail.testing.recordings.as_case import as_case
    from toolrail.testing.recordings.files import write_text

    if path.exists():
        raise SetupError(f"{path} exists, and may hold your own cases. Name a new file.")
    cases = []
    for name, recording in recordings.items():
        try:
            cases.append(as_case(recording, name.removesuffix(".json"), tools))
        except SetupError as error:
            _say(f"Left out: {error}")
    if not cases:
        raise SetupError("There is no case to write.")
    write_text(dump_cases(cases), path)
    _say(f"Wrote {count(len(cases), 'case')} to {path}. {_UNDETECTED}")


@commands.command()
def replay(
    app: App,
    recordings: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    offline: Annotated[bool, typer.Option("--offline", help="Replay the model's side too.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="Also compare the model's own sentences.")] = False,
    lift_limits: Annotated[
        bool, typer.Option("--lift-limits", help="Ignore limits on iterations, calls and repeats.")
    ] = False,
    recorded_guards: Annotated[
        bool, typer.Option("--recorded-guards", help="Replay the recorded vetoes instead of running guards.")
    ] = False,
) -> None:
    """Show how today's agent differs on recorded conversations.

    No tool runs. Exits with 1 on a difference.
    """
    import asyncio
    import logging

    from toolrail.testing import recordings as kit
    from toolrail.testing.recordings.files import load_recordings

    loaded, agent = load_recordings(recordings), load_agent(app)
    # A recorded failure is logged again when it is played back, and would read as a new one.
    logging.getLogger("toolrail").addHandler(logging.NullHandler())
    options = {"exact": exact, "lift_limits": lift_limits, "recorded_guards": recorded_guards}

    async def count_differing() -> int:
        differing = 0
        async with agent:
            for name, recording in loaded.items():
                differences = await kit.replay(agent, recording, offline=offline, **options)
                differing += bool(differences)
                _say(f"{'differs' if differences else 'same   '}  {name}")
                for difference in differences:
                    _say(f"  {difference}")
        return differing

    differing = asyncio.run(count_differing())
    _say(f"{count(len(loaded), 'recording')}: {len(loaded) - differing} the same, {differing} different.")
    raise typer.Exit(1 if differing else 0)


@commands.command()
def drift(
    app: App,
    recordings: Annotated[
        list[Path] | None, typer.Argument(help="Files or folders. Without any, the journal is read.")
    ] = None,
    db: Db = None,
    since: Annotated[str, typer.Option(help="Read the journal from this time or age.")] = "30d",
    snapshot: Annotated[Path | None, typer.Option(help="Write the tools' definitions to this file.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Fail if the snapshot is stale.")] = False,
) -> None:
    """Hold real outputs against the tools' definitions.

    Also keeps a snapshot of the definitions. Exits with 1 on findings.
    """
    from toolrail.testing.drift import samples
    from toolrail.testing.recordings.files import load_recordings

    if check and not snapshot:
        raise SetupError("--check compares a snapshot. Name it with --snapshot FILE.")
    start = parse_time("--since", since)
    agent = load_agent(app, db)
    tools = _tools_of(agent)
    failed = snapshot is not None and _is_stale(tools, snapshot, check=check)
    if recordings:
        failed |= _has_drifted(tools, samples.from_recordings(load_recordings(recordings)))
    if db or not (recordings or snapshot):
        with closing(_journal(agent, db)) as journal:
            failed |= _has_drifted(tools, samples.from_journal(journal, agent.name, start))
    raise typer.Exit(1 if failed else 0)


def _is_stale(tools: list["Tool"], path: Path, *, check: bool) -> bool:
    from toolrail.testing.drift.snapshot import save_snapshot, snapshot_changes

    if not check:
        save_snapshot(tools, path)
        _say(f"Wrote {count(len(tools), 'definition')} to {path}.")
        return False
    changes = snapshot_changes(tools, path)
    for change in changes:
        _say(change)
    _say(f"{path} is stale. To update it, leave out --check." if changes else f"{path} is up to date.")
    return bool(changes)


def _has_drifted(tools: list["Tool"], samples: Iterable["Sample"]) -> bool:
    from collections import Counter

    from toolrail.testing.drift import find_drift

    counts = Counter[str]()

    def counted(sample: "Sample") -> "Sample":
        counts[sample.tool] += 1
        return sample

    findings = find_drift(tools, map(counted, samples))
    for finding in findings:
        _say(f"{finding.tool}: {finding.message}")
        _say(f"  See {'; '.join(finding.sources)}")
    if unseen := [tool.name for tool in tools if not counts[tool.name]]:
        _say(f"Not checked, for want of outputs: {', '.join(unseen)}.")
    outputs = sum(counts[tool.name] for tool in tools)
    _say(f"{count(len(findings), 'finding')} in {count(outputs, 'output')}.")
    return bool(findings)


def _tools_of(agent: "Agent") -> list["Tool"]:
    import asyncio

    from toolrail.internals import catalogue_of

    async def listed() -> list["Tool"]:
        async with agent:
            return (await catalogue_of(agent)).routable

    return asyncio.run(listed())


def _journal(agent: "Agent | None", db: str | None) -> "Journal":
    """Unlike the agent's own, it never creates one."""
    from toolrail.internals import settings_of
    from toolrail.journal import Journal

    return Journal(settings_of(agent).db if agent else db)


def _redactor(agent: "Agent | None") -> "Redactor":
    """Also for an agent that does not redact."""
    from toolrail.internals import settings_of
    from toolrail.privacy import Redactor

    return (agent and settings_of(agent).own_redactor) or Redactor()


def _say(text: str) -> None:
    """One line, so that a tool's text cannot pose as another result."""
    say(line(text))
