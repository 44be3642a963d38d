"""The Model Context Protocol: other servers' tools behind toolrail's guards, and ours for any client."""

from toolrail.mcp.client import MCPServer
from toolrail.mcp.config import load_servers

__all__ = ["MCPServer", "load_servers"]
