"""Tries the airline policy's rules on 200 recorded conversations, and counts the writes that they stop.

    TOOLRAIL_CORPUS=FOLDER python -m benchmarks.airline

This is a replay. Each call is judged on the conversation as it was recorded, so it shows nothing of what the
model would have done after a refusal.
"""

import asyncio
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.airline_policy import RULES
from toolrail import Agent, Tool
from toolrail.testing import dry_run
from toolrail.testing.recordings.chatlogs import from_log

TARGET = 40


class Write(NamedTuple):
    """A write that got no error."""

    task: int
    trial: int
    tool: str
    label: str
    """One of "right", "wrong", or "unlabelled" if it was not expected and its run was still rewarded."""
    rule: str | None
    """The rule that stops it."""


def comparable(arguments):
    """Flights are compared by number and date, since models copy other fields along."""
    if "flights" not in arguments:
        return arguments
    return arguments | {"flights": [(it.get("flight_number"), it.get("date")) for it in arguments["flights"]]}


def label(log, call):
    expected = (it["kwargs"] for it in log["expected_actions"] if it["name"] == call.tool)
    if comparable(call.arguments) in map(comparable, expected):
        return "right"
    return "unlabelled" if log["reward"] else "wrong"


def never_runs(ctx, arguments):
    raise AssertionError("A dry run calls no tool.")


def airline(definitions):
    tools = [
        Tool.from_schema(
            {key: row[key] for key in ("name", "description", "input_schema")},
            never_runs,
            effect="write" if row["name"] in RULES else "read",
            rules=RULES.get(row["name"], ()),
        )
        for row in definitions
        if row["domain"] == "airline"
    ]
    return Agent("airline", tools=tools, db=":memory:")


async def measure(logs, definitions):
    recordings = {str(number): from_log(log) for number, log in enumerate(logs)}
    async with airline(definitions) as agent:
        found = await dry_run.on_recordings(agent, recordings)
    breaches = [(rule.rule, breach) for rule in found.rules for breach in rule.breaches]
    if crashes := [breach for _, breach in breaches if breach.detail.startswith("it raised")]:
        raise RuntimeError(f"A rule crashed, which would count as a stop: {crashes[0]}")
    stopped = {(breach.conversation, breach.call): rule for rule, breach in breaches}
    return [
        Write(log["task_id"], log["trial"], call.tool, label(log, call), stopped.get((name, str(call.id))))
        for log, (name, recording) in zip(logs, recordings.items(), strict=True)
        for _, call in recording.calls()
        if call.tool in RULES and call.outcome == "ok"
    ]


def show(writes):
    labels = ("wrong", "right")
    total = Counter(write.label for write in writes)
    stopped = Counter(write.label for write in writes if write.rule)
    by_rule = Counter((write.rule, write.label) for write in writes)
    policy = {rule.name: rule.message for rules in RULES.values() for rule in rules}
    rows = [[name, *(by_rule[name, it] for it in labels)] for name in policy]
    rows.append(["**Stopped**", *(f"{stopped[it]} of {total[it]}" for it in labels)])
    report.table("Writes that each rule stops", ["Rule", *labels], rows)
    report.table(
        "Right writes that are stopped",
        ["Task", "Trial", "Tool", "The policy's line, paraphrased"],
        [(it.task, it.trial, it.tool, policy[it.rule]) for it in writes if it.label == "right" and it.rule],
    )
    measured = f"{stopped['wrong']} of {total['wrong']}"
    report.targets([(f"at least {TARGET} wrong writes are stopped", measured, stopped["wrong"] >= TARGET)])
    print("This is a replay. It shows nothing of what the model would have done after a refusal.")


def main():
    if not (corpus := os.environ.get("TOOLRAIL_CORPUS")):
        sys.exit("Set TOOLRAIL_CORPUS to the folder with the public test data.")

    def read(name):
        with Path(corpus, "trajectories", name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    show(asyncio.run(measure(read("tau_airline_gpt4o.jsonl"), read("tau2_tools.jsonl"))))


if __name__ == "__main__":
    main()
