"""The same faults on toolrail and its peers, each with its best built-in setting."""

import importlib

from benchmarks import processes, report
from benchmarks.faults import stage
from benchmarks.faults.scenes import FAULTS

LIBRARIES = {
    "toolrail": ("toolrail", "on_toolrail"),
    "runner": ("SDK `tool_runner`", "on_runner"),
    "pydantic-ai": ("pydantic-ai", "on_pydantic_ai"),
    "dbos": ("pydantic-ai with DBOS", "on_dbos"),
    "langchain": ("LangChain with SQLite", "on_langchain"),
}


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="libraries")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), help="rows")


def observe(desk, fault):
    if fault in ("approval", "child", "price") and not hasattr(desk, "approve"):
        return None, "not run: it has no stored approvals"
    with processes.scratch() as folder:
        return FAULTS[fault].play(stage.Stage(desk, fault, folder))


def main(options):
    modules = [f"{__name__}.{LIBRARIES[name][1]}" for name in options.only]
    stage.preload(modules)
    desks = [importlib.import_module(module).Desk for module in modules]
    labels = [LIBRARIES[name][0] for name in options.only]
    seen = {fault: [observe(desk, fault) for desk in desks] for fault in options.faults}
    marks = {True: "**held**: ", False: "**not held**: ", None: ""}
    report.table(
        "Faults",
        ["Fault", "Held means", *labels],
        [
            [FAULTS[fault].title, FAULTS[fault].held, *(marks[held] + what for held, what in cells)]
            for fault, cells in seen.items()
        ],
        "Every cell is computed from the tool's own ledger, the requests that the API received, and what "
        "the caller got. The refund has no idempotency key, except where it can be looked up. With a key, a "
        "repeat is harmless, which is what the durable peers are designed around.",
    )
    report.table(
        "The settings used",
        ["Fault", *labels],
        [[FAULTS[fault].title, *(desk.SETTINGS[fault] for desk in desks)] for fault in seen],
    )
    if "toolrail" in options.only:
        held = [cells[options.only.index("toolrail")][0] for cells in seen.values()]
        report.targets([("toolrail holds in every row", f"{sum(held)} of {len(held)}", all(held))])
