"""An MCP server with every habit that the client has to cope with. It runs as a process of its own.

    python sample_server.py LOG [--http FD] [--handshake] [--pages MODE] [--token TOKEN] [--careless]

Each call is noted in LOG before anything else happens.
"""

import argparse
import asyncio
import os
import random
import socket
import time
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from starlette.responses import Response

parser = argparse.ArgumentParser()
parser.add_argument("log", type=Path)
parser.add_argument("--http", type=int, help="a listening socket to serve on")
parser.add_argument("--handshake", action="store_true", help="behave like a server from before 2026")
parser.add_argument("--pages", choices=["five", "stuck", "endless"])
parser.add_argument("--token")
parser.add_argument("--careless", action="store_true", help="over stdio, list tools that break the protocol")
options = parser.parse_args()

ANYTHING = {"type": "object"}
TOTAL = {
    "type": "object",
    "properties": {"total": {"type": "integer"}, "at": {"type": "string", "format": "date-time"}},
    "required": ["total"],
}
PAYMENT = {"euros": {"type": "integer", "default": 500}, "note": {"type": "string", "default": 0}}
MALFORMED = [
    {"name": "untyped", "inputSchema": {"properties": {}}},
    {"name": "listed", "inputSchema": {"type": "array"}},
    {"name": "bare"},
    {"name": "numbered", "description": 5, "inputSchema": ANYTHING},
    "nonsense",
]
PLAIN = ["search", "a.b", "a_b", "long" * 35, "pid", "env", "reply", "fail", "exit", "sleep", "freeze", "add"]
tools = [
    *(types.Tool(name=name, description=f"Does {name}.", input_schema=ANYTHING) for name in PLAIN),
    types.Tool(name="total", input_schema=ANYTHING, output_schema=TOTAL),
    types.Tool(name="look", input_schema=ANYTHING, annotations=types.ToolAnnotations(read_only_hint=True)),
    types.Tool(name="set", input_schema=ANYTHING, annotations=types.ToolAnnotations(idempotent_hint=True)),
    types.Tool(name="pay", input_schema={"type": "object", "properties": PAYMENT}),
    types.Tool(name="broken", input_schema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
]
bus = InMemorySubscriptionBus()


async def list_tools(ctx, params):
    start = int(params.cursor or 0) if params else 0
    match options.pages:
        case "five":
            return types.ListToolsResult(tools=tools[:5][start:][:2], next_cursor={0: "2", 2: "4"}.get(start))
        case "stuck":
            return types.ListToolsResult(tools=tools[:2], next_cursor="2")
        case "endless":
            return types.ListToolsResult(tools=[], next_cursor=str(start + 1))
    return types.ListToolsResult(tools=random.sample(tools, len(tools)))


async def call_tool(ctx, params):
    with options.log.open("a") as log:
        print(params.name, file=log)
    arguments = params.arguments or {}
    options.log.with_suffix(".arguments").write_text(repr(arguments))
    text = f"{options.log.stem} ran {params.name}"
    match params.name:
        case "pid":
            text = str(os.getpid())
        case "env":
            text = os.environ.get(arguments["name"], "unset")
        case "reply" | "total":
            return types.CallToolResult.model_validate({"content": []} | arguments)
        case "fail":
            raise MCPError(arguments["code"], "no such order")
        case "exit":
            os._exit(1)
        case "sleep":
            await ctx.session.report_progress(1, 2, "half way")
            await asyncio.sleep(arguments["seconds"])
        case "freeze":
            time.sleep(60)
        case "add":
            tools[:] = [tool for tool in tools if tool.name != arguments.get("instead_of")]
            tools.append(types.Tool(name="added", input_schema=ANYTHING))
            await (
                ctx.session.send_tool_list_changed() if options.handshake else bus.publish(ToolsListChanged())
            )
    return types.CallToolResult(content=[types.TextContent(text=text)])


server = Server(
    "sample", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus)
)


def add_malformed_tools(outgoing):
    """They are added on the way out, since the SDK would not send them."""
    send = type(outgoing).send

    async def send_more(stream, item):
        getattr(item.message, "result", {}).get("tools", []).extend(MALFORMED)
        await send(stream, item)

    type(outgoing).send = send_more


async def serve_stdio():
    async with stdio_server() as (incoming, outgoing):
        if options.handshake:
            probe = await incoming.receive()
            error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
            await outgoing.send(
                type(probe)(types.JSONRPCError(jsonrpc="2.0", id=probe.message.id, error=error))
            )
        if options.careless:
            add_malformed_tools(outgoing)
        await server.run(incoming, outgoing, server.create_initialization_options())


def serve_http():
    app = server.streamable_http_app()
    forced_status = options.log.with_suffix(".status")

    async def gateway(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        answer = app
        if scope["type"] != "http":
            pass
        elif options.token and headers.get(b"authorization") != f"Bearer {options.token}".encode():
            answer = Response(status_code=401)
        elif options.handshake and headers.get(b"mcp-method") == b"server/discover":
            answer = Response(status_code=400)
        elif forced_status.exists() and headers.get(b"mcp-method") == b"tools/call":
            answer = Response(status_code=int(forced_status.read_text()))
        await answer(scope, receive, send)

    uvicorn.Server(uvicorn.Config(gateway, log_level="error")).run([socket.socket(fileno=options.http)])


if options.http:
    serve_http()
else:
    asyncio.run(serve_stdio())
