"""Markdown for tables, targets and the machine."""

import os
import platform
import re
import sqlite3
from importlib import metadata
from pathlib import Path
from statistics import median

LIBRARIES = (
    *("toolrail", "anthropic", "pydantic", "sqlalchemy", "pydantic-ai-slim", "dbos"),
    *("langchain", "langchain-anthropic", "langgraph", "langgraph-checkpoint-sqlite"),
)


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    installed = {found.name.lower(): found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    return (
        f"Python {platform.python_version()} on {platform.system()}, {os.cpu_count()} cores of "
        f"{named[1] if named else platform.machine()}, load {os.getloadavg()[0]:.1f} at the start. "
        f"SQLite {sqlite3.sqlite_version}, {versions}."
    )


def table(title, header, rows, note=""):
    print(f"## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(f"\n{note}\n" if note else "")


def targets(rows):
    """Each row is what was promised, what was measured, and whether that is enough."""
    for promise, measured, met in rows:
        print(f"- **{'met' if met else 'MISSED'}**: {promise} ({measured})")
    print()


def spread(samples):
    return f"{median(samples):.2f} ({min(samples):.2f} to {max(samples):.2f})"
