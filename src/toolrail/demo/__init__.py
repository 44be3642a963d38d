"""A support agent for a small, fictional shop. Copy this package to start your own.

Its imports are relative, so that a copy uses its own modules.
`agent` keeps its shop and its outbox in `toolrail-demo/`, in the working folder, from their first use.
"""

from .support import agent, build_agent

__all__ = ["agent", "build_agent"]
