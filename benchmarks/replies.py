"""Runs the built-in check on replies over 200 recorded conversations. It needs TOOLRAIL_CORPUS.

This is a replay of another model, gpt-4o. It shows nothing of Claude, nor of what a second draft would say.
"""

import json
import os
from pathlib import Path

from benchmarks import report
from toolrail import Money
from toolrail.rules.reading import numbers_in
from toolrail.rules.replies import misstates
from toolrail.testing.recordings.chatlogs import from_log

FALSE = {(14, 0), (17, 0), (17, 1), (17, 2), (23, 2), (26, 2), (2, 3), (27, 3)}
"""By task and trial, the conversations with a reply that gives a false amount. These are model-labelled."""
MOST_OTHERS = 6


def change_by(call, balances):
    """How a call changed the sum of a reservation's `payment_history`. `balances` has the last sums seen."""
    if not isinstance(call.result, dict) or "payment_history" not in call.result:
        return 0
    reservation, amounts = (
        call.result["reservation_id"],
        [it["amount"] for it in call.result["payment_history"]],
    )
    if call.tool == "book_reservation":  # new bookings reuse ids
        before = 0
    elif call.tool == "cancel_reservation":  # it adds a refund for each entry
        before = sum(amounts[: len(amounts) // 2])
    else:
        before = sum(amounts) if call.tool == "get_reservation_details" else balances[reservation]
    balances[reservation] = sum(amounts)
    return sum(amounts) - before


def after_payments(log):
    """Each text that follows a payment within one answer to the customer, with what had moved by then."""
    balances = {}
    for turn in from_log(log).turns:
        moved = []
        for reply in turn.replies:
            if moved and reply.text:
                yield reply.text, list(moved)
            for call in reply.calls:
                if change := change_by(call, balances):
                    moved.append(Money(abs(change), "USD"))


def main(options):
    if not (corpus := os.environ.get("TOOLRAIL_CORPUS")):
        print("No replay of replies: TOOLRAIL_CORPUS does not name a folder with the public test data.\n")
        return
    with Path(corpus, "trajectories/tau_airline_gpt4o.jsonl").open(encoding="utf-8") as lines:
        logs = [json.loads(line) for line in lines]
    judged = [
        ((log["task_id"], log["trial"]), text, moved, named)
        for log in logs
        for text, moved in after_payments(log)
        if (named := [f"{it.value('.')}" for it in numbers_in(text) if it.currencies])
    ]
    sent_back = [(run, moved, named) for run, text, moved, named in judged if misstates(text, moved)]
    report.table(
        f"Sent back: {len(sent_back)} of the {len(judged)} replies that name an amount after a payment",
        ["Task", "Trial", "Moved", "Named", "Labelled false"],
        [
            (*run, ", ".join(map(str, moved)), ", ".join(named), "yes" if run in FALSE else "no")
            for run, moved, named in sent_back
        ],
        "This is a replay of another model, gpt-4o, and the labels are a model's.",
    )
    caught = FALSE & {run for run, _, _ in sent_back}
    others = len(sent_back) - len(caught)
    missed = "".join(f", not {task}/{trial}" for task, trial in sorted(FALSE - caught))
    report.targets(
        [
            ("every false reply is sent back", f"{len(caught)} of {len(FALSE)}{missed}", caught == FALSE),
            (f"at most {MOST_OTHERS} others are", others, others <= MOST_OTHERS),
        ]
    )
