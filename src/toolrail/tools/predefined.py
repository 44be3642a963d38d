"""The tools that Anthropic defines and the application runs, such as memory, bash and the text editor.

The API knows their schemas and is sent only a type and a name. The schemas here serve our own checks,
and are open to further keys, since the tools change from version to version.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from toolrail.errors import SetupError
from toolrail.tools.schemas import Schema


class Predefined(NamedTuple):
    """One family of these tools."""

    names: tuple[str, ...]
    description: str
    """For routers and MCP clients. Claude has its own."""
    schema: Schema


def _object(required: list[str], **types: str | Schema) -> Schema:
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": required}


_FILE_FIELDS = {
    **dict.fromkeys(("command", "path", "file_text", "old_str", "new_str", "insert_text"), "string"),
    "insert_line": "integer",
}
# The notes live under /memories. A handler that joins any other path to its folder would leave that folder.
_MEMORY_PATHS = {
    name: {"type": "string", "pattern": r"^(?![\s\S]*\.\.)/memories(/[^/]+)*/?$"}
    for name in ("path", "old_path", "new_path")
}
_FAMILIES = {
    "memory": Predefined(
        ("memory",),
        "Reads and writes notes that last between conversations.",
        _object(["command"], **(_FILE_FIELDS | _MEMORY_PATHS)),
    ),
    "text_editor": Predefined(
        ("str_replace_based_edit_tool", "str_replace_editor"),
        "Views, creates and edits text files.",
        _object(["command", "path"], **_FILE_FIELDS),
    ),
    "bash": Predefined(("bash",), "Runs a shell command.", _object([], command="string", restart="boolean")),
    "computer": Predefined(
        ("computer",), "Uses a computer's screen, mouse and keyboard.", _object(["action"], action="string")
    ),
}
# The application would have to run these too, but they are no single function of their arguments.
_UNSUPPORTED = ("computer_toolset", "browser_toolset", "wait")


def predefined(definition: Mapping[str, Any]) -> Predefined | None:
    """The family of a tool's dict, or None for a custom tool or one that the API runs itself."""
    kind = definition.get("type")
    family = re.sub(r"_[0-9]{8}$", "", str(kind))
    if family in _UNSUPPORTED:
        raise SetupError(f"toolrail cannot run tools of the type {kind!r}. Remove it.")
    return _FAMILIES.get(family)


def refuse_if_client_run(definition: Mapping[str, Any]) -> None:
    """Refuses a bare dict among an agent's tools if nobody would answer its calls."""
    if predefined(definition):
        raise SetupError(
            f"The API does not run the tool {definition['type']!r}; your application does. "
            "Give it a handler: Tool.from_schema(definition, handler, effect=...)."
        )
