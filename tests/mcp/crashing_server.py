"""An MCP server whose tool pays and then crashes, which the SDK reports as `isError`.

python crashing_server.py LOG
"""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


@server.tool()
def pay(order: str) -> str:
    with Path(sys.argv[1]).open("a") as log:
        print(order, file=log)
    raise KeyError("receipt")


server.run()
