"""Runs every part, or one. Each prints Markdown. A missed target is reported, and is not an error."""

import argparse
import importlib
import sys
import time

from benchmarks import report

PARTS = ("cpu", "growth", "journal", "memory", "startup", "cache", "faults")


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
    module.main(options)
    print(f"({part} took {time.monotonic() - started:.0f} s)\n", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("part", nargs="?", choices=(*PARTS, "profiling"))
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the part's own; see PART --help")
    chosen = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(report.machine(), end="\n\n")
    for part in [chosen.part] if chosen.part else PARTS:
        run(part, chosen.options)


if __name__ == "__main__":
    main()
