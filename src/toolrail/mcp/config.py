"""The `mcpServers` JSON file that desktop apps and editors share."""

import inspect
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolrail.errors import SetupError
from toolrail.mcp.client import EVERY_TOOL, MCPServer, check_option_table

_ADDRESS_KEYS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers")} | {
    "serverUrl": "url",
    "httpUrl": "url",
}
_TRANSPORT_KEYS = ("type", "transport", "transportType")
_TRANSPORTS = {"stdio": "command", "local": "command", "http": "url", "streamablehttp": "url"}
# Other clients' settings that we can do without. Any other key might narrow what a server may do.
_IGNORED_KEYS = {"alwaysAllow", "autoApprove", "description", "name", "timeout", "trust"}
_ALLOW_LISTS = {"allow", "allowedTools", "includeTools", "tools"}  # these say something even when empty
_KNOWN_KEYS = {*_ADDRESS_KEYS, *_TRANSPORT_KEYS, *_IGNORED_KEYS, "disabled", "enabled", "untrusted"}
# Each takes strings too, so that it looks at nothing inside one.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


def load_servers(
    path: str | os.PathLike[str], settings: Mapping[str, Mapping[str, Any]] | None = None
) -> list[MCPServer]:
    """The enabled servers of an `mcpServers` file. None is started yet.

    `settings` maps a server's name to further arguments of `MCPServer`, such as `allow` and `options`.
    """
    settings = settings or {}
    try:
        entries = _entries(Path(path).expanduser().read_bytes())
        _check_settings(settings, list(entries))
        return [
            _server(name, entry, settings.get(name, {}))
            for name, entry in entries.items()
            if _enabled(name, entry)
        ]
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def _server(name: str, entry: dict[str, Any], settings: Mapping[str, Any]) -> MCPServer:
    arguments = {**_address(name, entry), **settings}
    options = arguments.get("options") or {}
    check_option_table(options)
    marked = {tool: {"untrusted": True, **options.get(tool, {})} for tool in _untrusted(name, entry)}
    return MCPServer(name, **{**arguments, "options": {**options, **marked}})


def _untrusted(name: str, entry: dict[str, Any]) -> list[str]:
    """The tools whose results the file marks as untrusted."""
    match entry.get("untrusted"):
        case None | False:
            return []
        case True:
            return [EVERY_TOOL]
        case list(tools) if all(isinstance(tool, str) for tool in tools):
            return tools
    raise SetupError(f"server {name!r}: untrusted must be true, false or a list of tool names.")


def _entries(content: bytes) -> dict[str, Any]:
    try:
        text = content.decode(json.detect_encoding(content))
        document = json.loads(
            _LAST_COMMA.sub(_blank, _COMMENT.sub(_blank, text)), object_pairs_hook=_without_repeats
        )
    except (ValueError, RecursionError) as error:
        raise SetupError(f"not JSON ({error}). Save it as UTF-8, with straight double quotes.") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
            return entries
    raise SetupError('no servers found. The file should read {"mcpServers": {"NAME": {"command": ...}}}.')


def _blank(found: re.Match[str]) -> str:
    """Spaces for what editors allow beyond JSON, so that an error still has the right line and column."""
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise SetupError(f"{key!r} is given twice. Remove or rename one.")
    return mapping


def _check_settings(settings: Mapping[str, Mapping[str, Any]], servers: list[str]) -> None:
    for name, arguments in settings.items():
        if name not in servers:
            raise SetupError(f"settings names {name!r}, but its servers are {servers}.")
        if unknown := arguments.keys() - inspect.signature(MCPServer).parameters.keys():
            raise SetupError(f"settings for {name!r}: MCPServer has no argument {min(unknown)!r}.")


def _enabled(name: str, entry: object) -> bool:
    if not isinstance(entry, dict):
        raise SetupError(f"server {name!r} must be an object with a command or a url.")
    for key in ("disabled", "enabled"):
        if not isinstance(entry.get(key), bool | None):
            raise SetupError(f"server {name!r}: {key} must be true or false, without quotes.")
    return not entry.get("disabled") and entry.get("enabled") is not False


def _address(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in entry.items() if value}
    if unknown := (given.keys() | entry.keys() & _ALLOW_LISTS) - _KNOWN_KEYS:
        raise SetupError(
            f"server {name!r}: {min(unknown)!r} is not supported. Remove it; toolrail reads command, args, "
            "env, cwd, url and headers. To offer only some tools, pass allow in settings."
        )
    address = {_ADDRESS_KEYS[key]: _expand(name, given[key]) for key in given if key in _ADDRESS_KEYS}
    for transport in (given[key] for key in _TRANSPORT_KEYS if key in given):
        needed = _TRANSPORTS.get(re.sub(r"[-_ ]", "", str(transport).lower()))
        if needed is None:
            raise SetupError(
                f'server {name!r}: transport {transport!r} is not supported. Use "stdio" or "http".'
            )
        if needed not in address:
            raise SetupError(f"server {name!r}: transport {transport!r} needs a {needed}.")
    return address


def _expand(server: str, value: Any) -> Any:
    def variable(found: re.Match[str]) -> str:
        text = os.environ.get(found["name"])
        if not text and found["default"] is not None:
            return found["default"]
        if text is None:
            raise SetupError(
                f"server {server!r} uses {found[0]}, which is not set. Set that environment variable, "
                "or give a default, as in ${NAME:-default}."
            )
        return text

    def text(item: object) -> object:
        return _VARIABLE.sub(variable, item) if isinstance(item, str) else item

    if isinstance(value, dict):
        return {key: text(item) for key, item in value.items()}
    return [text(item) for item in value] if isinstance(value, list) else text(value)
