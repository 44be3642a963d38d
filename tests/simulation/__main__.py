"""Plays stories by their seeds: `python -m tests.simulation FIRST [LAST]`."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

from tests.simulation import stories

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int, nargs="?")
parser.add_argument("--show", action="store_true", help="print each story and its ledger, and shrink nothing")
options = parser.parse_args()
seeds = range(options.first, (options.last or options.first) + 1)
logging.disable()

with tempfile.TemporaryDirectory() as folder:
    db = Path(folder) / "journal.db"
    for seed in seeds:
        if options.show:
            story = stories.draw(seed)
            ledger = stories.play(story, db)
            print(f"Seed {seed}", *story, *ledger.decisions, *ledger.attempts, *ledger.violations, sep="\n  ")
            continue
        try:
            stories.check(seed, db)
        except AssertionError as failure:
            sys.exit(str(failure))
if not options.show:
    print(f"{len(seeds)} stories kept every promise.")
