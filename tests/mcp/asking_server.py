"""An MCP server that asks before it acts, in each way that the SDK offers.

python asking_server.py LOG [--handshake]
"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel

server = MCPServer("asking")
log = Path(sys.argv[1])


class Answer(BaseModel):
    sure: bool


def ask() -> Elicit[Answer]:
    return Elicit("Are you sure?", Answer)


@server.tool()
def ask_first(answer: Annotated[Answer, Resolve(ask)]) -> None:
    log.write_text("acted")


@server.tool()
async def ask_inside(ctx: Context) -> None:
    if (await ctx.elicit("Are you sure?", Answer)).action == "accept":
        log.write_text("acted")


@server.tool()
def ask_on_a_page() -> None:
    page = types.ElicitRequestURLParams(message="Sure?", url="http://127.0.0.1:9/", elicitation_id="1")
    raise UrlElicitationRequiredError([page])


async def serve():
    async with stdio_server() as (incoming, outgoing):
        if "--handshake" in sys.argv:
            probe = await incoming.receive()
            error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
            await outgoing.send(
                type(probe)(types.JSONRPCError(jsonrpc="2.0", id=probe.message.id, error=error))
            )
        inner = server._lowlevel_server
        await inner.run(incoming, outgoing, inner.create_initialization_options())


asyncio.run(serve())
