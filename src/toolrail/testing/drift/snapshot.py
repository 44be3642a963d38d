"""A file of an agent's tool definitions, so that a change to them shows up in review."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolrail.errors import SetupError
from toolrail.testing.recordings.files import json_values, write_json
from toolrail.tools import Tool

VERSION = 1
MARKER = "toolrail_snapshot"


def save_snapshot(tools: Iterable[Tool], path: Path) -> None:
    if path.exists():
        _load(path)  # a slip in the path must not cost another file
    write_json({MARKER: VERSION, "tools": _definitions(tools)}, path)


def snapshot_changes(tools: Iterable[Tool], path: Path) -> list[str]:
    """The lines of a diff from the file to today's definitions; none if it is up to date."""
    stored, today = _load(path), _definitions(tools)
    lines = []
    for name in sorted({*stored, *today}):
        if name not in stored or name not in today:
            lines.append(f"{name} was {'added' if name in today else 'removed'}")
        elif stored[name] != today[name]:
            diff = difflib.unified_diff(_lines(stored[name]), _lines(today[name]), lineterm="", n=2)
            lines += [f"{name} has changed:", *(line for line in list(diff)[2:] if not line.startswith("@@"))]
    return lines


def _definitions(tools: Iterable[Tool]) -> dict[str, Any]:
    return {tool.name: _definition(tool) for tool in sorted(tools, key=lambda tool: tool.name)}


def _definition(tool: Tool) -> dict[str, Any]:
    fields = {
        "description": tool.description.splitlines(),
        "effect": tool.effect,
        "approval": "conditional" if callable(tool.approval) else tool.approval,
        "confirm": "conditional" if callable(tool.confirm) else tool.confirm or None,
        "rules": [f"{rule.name}: {rule.demand}; otherwise {rule.otherwise}" for rule in tool.rules] or None,
        "untrusted": tool.untrusted or None,
        "real_values": tool.real_values,
        "version": tool.version,
        "strict": tool.strict or None,
        "input_schema": tool.input_schema,
        "input_examples": list(tool.input_examples) or None,
        "output_schema": tool.output_schema,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _lines(definition: object) -> list[str]:
    return json.dumps(definition, indent=2, ensure_ascii=False, sort_keys=True).splitlines()


def _load(path: Path) -> dict[str, Any]:
    match [value for _, value in json_values(path)]:
        case [{"toolrail_snapshot": int(version)}] if version > VERSION:
            raise SetupError(
                f"{path} has format version {version}, and this toolrail reads up to {VERSION}. Upgrade it."
            )
        case [{"toolrail_snapshot": 1, "tools": dict(tools)}]:
            return tools
        case _:
            raise SetupError(
                f"{path} is not a snapshot of tool definitions. Name another file, or delete it."
            )
