"""Runs every part, or one. Each prints Markdown. A missed target is reported, and is not an error."""

import argparse
import importlib
import subprocess
import sys
import time

from benchmarks import report

PARTS = (
    "cpu",
    "growth",
    "cards",
    "journal",
    "ledger",
    "trips",
    "workers",
    "wakeups",
    "memory",
    "startup",
    "cache",
    "faults",
    "stalls",
    "replies",
    "accounting",
)


def run(part, arguments):
    module = importlib.import_module(f"benchmarks.{part}")
    parser = argparse.ArgumentParser(
        f"python -m benchmarks {part}",
        description=module.__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    if hasattr(module, "add_options"):
        module.add_options(parser)
    options, started = parser.parse_args(arguments), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    print(report.machine(), end="\n\n")
    module.main(options)
    print(f"({part} took {time.monotonic() - started:.0f} s)\n", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("part", nargs="?", choices=(*PARTS, "months", "profiling"))
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the part's own; see PART --help")
    chosen = parser.parse_args()
    if chosen.part:
        run(chosen.part, chosen.options)
    # A process for each, so that one part's memory, threads or failure never reach the next.
    elif failed := [part for part in PARTS if subprocess.call([sys.executable, "-m", "benchmarks", part])]:
        sys.exit(f"These parts did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
