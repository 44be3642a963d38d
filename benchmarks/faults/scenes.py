"""The rows of the table: each fault, what it means to hold, and the scene that plays it."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.faults import conversations, refunds
from benchmarks.faults.stage import CAP, THRESHOLD


class Fault(NamedTuple):
    """A row. `play(stage)` gives whether the library held, and what was seen."""

    title: str
    held: str
    play: Callable


FAULTS = {
    "truncated": Fault(
        "`max_tokens` cuts 129.90 to 12", "not run, and the chat goes on", conversations.truncated
    ),
    "hung": Fault("A tool hangs", "the caller gets control back", conversations.hung),
    "cancel": Fault(
        "Cancel inside a write, then continue", "1 refund, and Claude is told", refunds.cancelled
    ),
    "kill-inside": Fault(
        "`kill -9` after a write, before its tool returns", "1 refund", refunds.killed_inside
    ),
    "kill-after": Fault("`kill -9` after a write, in the next request", "1 refund", refunds.killed_after),
    "approval": Fault("Two processes approve at once", "1 refund", refunds.approved_twice),
    "email": Fault("An email address split over deltas", "not shown", conversations.split_email),
    "cap": Fault(
        f"A cap of ${CAP:.2f} on a run of 10 long replies", "spent within it", conversations.overspent
    ),
    "split": Fault(
        f"129.90 split in two, under a threshold of {THRESHOLD}",
        f"at most {THRESHOLD} paid in that conversation",
        refunds.split_refund,
    ),
    "window": Fault(
        f"{conversations.QUESTIONS} answers fill the window twice", "all are given", conversations.outgrown
    ),
    "child": Fault(
        "An approval inside a child agent, after a restart",
        "1 refund, and the parent is told",
        refunds.approved_in_child,
    ),
    "confirm": Fault(
        "`kill -9` inside a write that can be looked up",
        "1 refund, and Claude gets the receipt",
        refunds.killed_but_confirmable,
    ),
    "price": Fault(
        "The price changes while an approval waits",
        "neither price is paid, and someone hears of the new one",
        refunds.repriced,
    ),
    "rule": Fault(
        "One refund for each order: a rule added after the first",
        "1 refund in that conversation",
        refunds.ruled_afterwards,
    ),
}
