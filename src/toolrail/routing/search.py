"""The tool with which Claude finds tools that the router did not offer."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from toolrail.tools import Tool, tool

NAME = "find_tools"
MATCHES = 5


def search_tool(find: Callable[[str, int], list[str]]) -> Tool:
    @tool(effect="read", name=NAME, timeout=300)
    def find_tools(query: Annotated[str, Field(min_length=1, max_length=2000)]) -> list[str]:
        """Loads more tools. Only a few are loaded at first, so use this whenever none of them fits the
        request, and before you say that something cannot be done.

        Args:
            query: What you need to do, in a few plain words, or the exact names of tools.
        """
        return find(query, MATCHES)

    return find_tools
