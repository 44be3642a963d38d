"""A copy of an agent that can cause no side effect."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from toolrail.agent import Agent
from toolrail.claude.settings import api_fields
from toolrail.config.delegates import delegate_of
from toolrail.config.settings import ToolSource
from toolrail.core.lifecycle import STAGES
from toolrail.internals import settings_of
from toolrail.records import CallRecord
from toolrail.rules import Rule
from toolrail.tools import Context, Tool
from toolrail.tools.definition import Handler
from toolrail.tools.options import Question
from toolrail.tools.results import SchemaResult

Handling = Literal["ran", "mocked", "intercepted", "gated", "refused"]

# Server tools run inside the API, where nothing can stand in for them. These change nothing of the user's.
_HARMLESS_SERVER_TOOLS = ("web_search_", "web_fetch_", "tool_search_", "code_execution_")


class Mock(NamedTuple):
    """What takes the place of a tool's functions. Without a `handler`, a side effect is intercepted."""

    handler: Handler | None
    quote: Question | None = None
    """Only used if the tool has a quote."""
    receipt: Callable[[Context, dict[str, Any], Any], Any] | None = None


Serve = Callable[[Tool], Mock | None]


class Sandbox(Agent):
    """An agent whose side effects are intercepted or mocked."""

    stand_ins: Mapping[str, Handling]
    """The tools whose own function never runs."""
    left_out: list[str]
    """The server tools that Claude is not offered."""

    def handling(self, call: CallRecord) -> Handling:
        """What became of a call. One that was `refused` never started, and its outcome says why."""
        if call.attempts:
            return self.stand_ins.get(call.name, "ran")
        return "gated" if STAGES[call.outcome].gated else "refused"


async def sandboxed(agent: Agent, *, serve: Serve | None = None, **settings: Any) -> Sandbox:
    """A copy with an empty journal in memory, no `on_event` or `deliver`, and these `settings`.

    `serve(tool)` may give a `Mock`. Any other tool that is not a `read` is intercepted, and so is an agent
    that is used as a tool. A `quote` changes nothing, so without a mock it runs, as a guard does.
    Rate limits and daily budgets live in the journal, so make one for each trial.
    Closing it leaves the agent's MCP servers running: close the agent too.
    """
    given = {**vars(settings_of(agent)), "on_event": None, **settings}
    tools: list[Any] = []
    stand_ins: dict[str, Handling] = {}
    for tool in await _resolved(given["tools"]):
        # These would ask the real system about a call that never reached it.
        tool = tool.replace(verify=None, receipt=None)
        if is_agent := bool(delegate_of(tool)):
            tool.__wrapped__ = _succeed  # this copy no longer leads to the agent, whose tools are real
        if mock := serve and serve(tool):
            tool = tool.replace(quote=tool.quote and mock.quote, receipt=mock.receipt)
        if mock and mock.handler:
            tool, stand_ins[tool.name] = tool.replace(handler=mock.handler), "mocked"
        elif tool.effect != "read" or is_agent:
            tool, stand_ins[tool.name] = _intercepted(tool), "intercepted"
        tools.append(tool)
    # Without the agents among the tools, a quota that was meant for their tools alone would be refused.
    given["rules"] = [rule for rule in given["rules"] if _holds_for_any(rule, tools)]
    server_tools = [item for item in given["tools"] if isinstance(item, dict)]
    tools += filter(_is_harmless, server_tools)

    sandbox = Sandbox(
        **{**given, "tools": tools, "db": ":memory:", "deliver": (), "request": _contained(given["request"])}
    )
    sandbox.stand_ins = stand_ins
    sandbox.left_out = [
        item.get("name") or item.get("mcp_server_name") or item["type"]
        for item in server_tools
        if not _is_harmless(item)
    ]
    return sandbox


async def _resolved(items: list[Any]) -> list[Tool]:
    """In the order that the agent itself offers them in."""
    sources = [item for item in items if isinstance(item, ToolSource)]
    own = [item for item in items if not isinstance(item, ToolSource | dict)]
    return own + [tool for source in sources for tool in await source.tools()]


def _holds_for_any(rule: Rule, tools: list[Tool]) -> bool:
    return any(tool.effect != "read" and rule.fits(tool) for tool in tools)


async def _succeed(ctx: Context, arguments: dict[str, Any]) -> dict[str, str]:
    return {"status": "ok"}


def _intercepted(tool: Tool) -> Tool:
    stand_in = tool.replace(handler=_succeed)
    # No made-up value could meet every contract, and Claude would take its ids and amounts for facts.
    stand_in._results = SchemaResult(None)
    return stand_in


def _is_harmless(server_tool: Mapping[str, Any]) -> bool:
    return str(server_tool.get("type")).startswith(_HARMLESS_SERVER_TOOLS)


def _contained(request: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without remote MCP servers, and without the id of a container that holds the application's files."""
    fields = api_fields(request)
    fields.pop("mcp_servers", None)
    container = fields.pop("container", None)
    if isinstance(container, Mapping) and (fresh := {k: v for k, v in container.items() if k != "id"}):
        fields["container"] = fresh
    return fields
