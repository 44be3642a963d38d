"""Choosing the few tools that Claude should see out of many."""

from toolrail.routing.index import ToolIndex
from toolrail.routing.routers import ClassifierRouter, LocalRouter

__all__ = ["ClassifierRouter", "LocalRouter", "ToolIndex"]
