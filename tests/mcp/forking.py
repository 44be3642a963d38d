"""Uses an MCP server, forks in two ways, and prints which process of the server answers each time."""

import json
import multiprocessing
import os
import sys

from toolrail import Agent
from toolrail.mcp import MCPServer
from toolrail.testing import Call, FakeClaude

server = MCPServer("shop", **json.loads(sys.argv[1]), connect_timeout=60, allow=["pid"])
claude = FakeClaude(lambda request: "Done." if request["messages"][1:] else Call("shop__pid", {}))
agent = Agent("support", tools=[server], client=claude.client(), db=sys.argv[2], redact=False)


def ask(who):
    [call] = agent.run_sync("Which process?").calls
    print(who, call.outcome, call.output, flush=True)


ask("parent")
if child := os.fork():
    os.waitpid(child, 0)
else:
    ask("child")
    sys.exit()  # runs the handlers for exit, which must leave the parent's server alone
worker = multiprocessing.get_context("fork").Process(target=ask, args=["worker"])
worker.start()
worker.join()
ask("parent")
