"""How long the command line takes to start, and what it imports."""

import asyncio
import re
import subprocess
import sys
import time
from statistics import median

from benchmarks import processes, report, script
from benchmarks.contestants.on_toolrail import build
from toolrail.testing import FakeClaude

SDK, HELP = "import anthropic", "toolrail --help"
COMMANDS = {
    "python, doing nothing": ["-c", "pass"],
    SDK: ["-c", SDK],
    "import toolrail": ["-c", "import toolrail"],
    HELP: ["-m", "toolrail", "--help"],
}
JOURNAL_COMMANDS = ("log", "approvals", "show ticket", "migrate", "erase --user nobody")


def add_options(parser):
    parser.add_argument("--rounds", type=int, default=7, help="samples of each figure")


async def _write_journal(db):
    async with build(FakeClaude(script.play).client(), db, 3) as agent:
        await agent.run(script.question(1, 3), user="customer", conversation="ticket")


def _python(arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, input="")
    if done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr[-500:]}")
    return done


def _imports_sdk(arguments):
    return bool(re.search(r"\| +anthropic\b", _python(["-X", "importtime", *arguments]).stderr))


def _milliseconds(arguments):
    started = time.perf_counter()
    _python(arguments)
    return (time.perf_counter() - started) * 1000


def main(options):
    with processes.scratch() as folder:
        db = str(folder / "toolrail.db")
        asyncio.run(_write_journal(db))
        commands = COMMANDS | {
            f"toolrail {words}": ["-m", "toolrail", *words.split(), "--db", db] for words in JOURNAL_COMMANDS
        }
        imports = {name: _imports_sdk(arguments) for name, arguments in commands.items()}
        rounds = [
            {name: _milliseconds(each) for name, each in commands.items()} for _ in range(options.rounds)
        ]
    times = {name: median(round[name] for round in rounds) for name in commands}
    report.table(
        "Start-up",
        ["Command", "ms", "imports the SDK"],
        [[f"`{name}`", f"{times[name]:.0f}", "yes" if imports[name] else "no"] for name in commands],
        f"Wall time of the whole process, with compiled modules, median of {options.rounds}.",
    )
    importers = [name for name in commands if imports[name]]
    share = times[HELP] / times[SDK]
    report.targets(
        [
            ("none of toolrail's imports the SDK", f"it is imported by {importers}", importers == [SDK]),
            (f"`--help` takes under a quarter of `{SDK}`", f"{share:.0%}", share < 0.25),
        ]
    )
