"""Choosing the few tools that Claude should see out of many."""

from toolrail.routing.index import ToolIndex

__all__ = ["ToolIndex"]
