"""Whether toolrail's own cost per turn, and its storage, stay level as a conversation grows."""

from collections import defaultdict
from statistics import median

from benchmarks import processes, report

SHORT_RUN = 5
FLAT = 1.25


def add_options(parser):
    parser.add_argument("--turns", nargs=2, type=int, default=[100, 1000], help="multiples of 5")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each figure")


def main(options):
    short, long = options.turns
    shapes = {"one run": lambda turns: 1, f"runs of {SHORT_RUN} turns": lambda turns: turns // SHORT_RUN}
    floor, own, stored = defaultdict(list), defaultdict(list), defaultdict(list)
    with processes.field(["raw", "toolrail"], longest=long) as (raw, ours):
        for _ in range(options.rounds):
            for shape, runs in shapes.items():
                for turns, conversations in ((short, 3), (long, 1)):
                    work, before = {"runs": runs(turns), "conversations": conversations}, ours.stored()
                    floor[shape, turns].append(raw.cpu(turns, **work))
                    own[shape, turns].append(ours.cpu(turns, **work) - floor[shape, turns][-1])
                    stored[shape, turns].append((ours.stored() - before) / (turns * conversations) / 1e4)
    report.table(
        "Growth with a conversation's length",
        ["Conversation", "raw floor, ms per turn", "toolrail above it, ms per turn", "stored per 100 turns"],
        [
            [
                f"{turns:,} turns in {shape}",
                report.spread(floor[shape, turns]),
                report.spread(own[shape, turns]),
                f"{median(stored[shape, turns]):.2f} MB",
            ]
            for shape, turns in floor
        ],
        f"CPU, median (least to most) of {options.rounds} rounds. The floor grows because every request "
        f"carries the whole history. Flat and linear mean at most {FLAT} times as much per turn.",
    )
    targets = []
    for shape in shapes:
        few, many = median(own[shape, short]), median(own[shape, long])
        targets.append((f"own cost is flat in {shape}", f"{few:.2f} to {many:.2f} ms", many <= FLAT * few))
        few, many = median(stored[shape, short]), median(stored[shape, long])
        promise = f"storage is linear in {shape}, at most 0.6 MB per 100 turns"
        targets.append((promise, f"{few:.2f} to {many:.2f} MB", many <= FLAT * few and max(few, many) <= 0.6))
    report.targets(targets)
