"""A support agent for a small, fictional shop. Copy this package to start your own.

`agent` keeps its shop and its outbox in `toolrail-demo/`, in the working folder, from their first use.
"""

from toolrail.demo.support import agent, build_agent

__all__ = ["agent", "build_agent"]
