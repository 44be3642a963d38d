"""The client's CPU per turn and its storage, for the same streamed work on each library."""

from collections import defaultdict
from statistics import median

from benchmarks import processes, report
from benchmarks.contestants import ENTRIES

TURNS_PER_SAMPLE = 100
SHARE_OF_PEER = {10: 0.65, 100: 0.5}
"""For each length, the most that toolrail with everything on may take of the faster durable peer's CPU."""


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=ENTRIES, default=list(ENTRIES), help="contestants")
    parser.add_argument("--turns", nargs="+", type=int, default=[10, 100], help="conversation lengths")
    parser.add_argument("--rounds", type=int, default=9, help="samples of each figure")


def measure(names, lengths, rounds):
    cpu, stored = defaultdict(list), defaultdict(list)
    with processes.field(names, longest=max(10, *lengths)) as field:
        for round in range(rounds):
            for turns in lengths:
                conversations = max(1, TURNS_PER_SAMPLE // turns)
                first = round % len(field)
                for contestant in field[first:] + field[:first]:
                    before = contestant.stored()
                    cpu[contestant.name, turns].append(contestant.cpu(turns, conversations=conversations))
                    grown = contestant.stored() - before
                    stored[contestant.name, turns].append(grown / (conversations * turns) * 100 / 1e6)
    return cpu, {key: median(samples) for key, samples in stored.items()}


def main(options):
    cpu, stored = measure(options.only, options.turns, options.rounds)
    longest = max(options.turns)
    report.table(
        "CPU per turn",
        ["ms of CPU per turn", *(f"{turns} turns" for turns in options.turns), "stored per 100 turns"],
        [
            [
                ENTRIES[name].label,
                *(report.spread(cpu[name, turns]) for turns in options.turns),
                f"{stored[name, longest]:.2f} MB" if stored[name, longest] else "none",
            ]
            for name in options.only
        ],
        f"Median (least to most) of {options.rounds} rounds, counting all threads of the client's process. "
        "A turn is one streamed request and its two calls; a conversation's last turn is the answer. There "
        f"are 20 async tools with 1 kB results. Storage is for conversations of {longest} turns.",
    )
    if "toolrail" in options.only:
        report.targets(_targets({key: median(samples) for key, samples in cpu.items()}, stored, options))


def _targets(cpu, stored, options):
    for turns in options.turns:
        ours = cpu["toolrail", turns]
        if {"dbos", "langchain", "toolrail-all"} <= set(options.only) and (most := SHARE_OF_PEER.get(turns)):
            share = cpu["toolrail-all", turns] / min(cpu["dbos", turns], cpu["langchain", turns])
            promise = f"with everything on, at most {most} of the faster durable peer at {turns} turns"
            yield promise, f"{share:.2f}", share <= most
        if turns == 10 and (floor := cpu.get(("sdk", turns))):
            yield (
                "at most twice a bare loop on the SDK's stream",
                f"{ours / floor:.2f} times",
                ours <= floor * 2,
            )
        if peer := cpu.get(("pydantic-ai", turns)):
            yield (
                f"below plain pydantic-ai at {turns} turns",
                f"{ours:.2f} against {peer:.2f} ms",
                ours < peer,
            )
    size = stored["toolrail", max(options.turns)]
    yield "at most 0.6 MB stored per 100 turns", f"{size:.2f} MB", size <= 0.6
