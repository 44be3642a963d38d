"""Tools: their definitions, what the API is told of them, and the checks on what goes in and out."""

from toolrail.tools.arguments import Arguments
from toolrail.tools.context import Context
from toolrail.tools.definition import Tool, tool
from toolrail.tools.media import Document, Image
from toolrail.tools.options import Effect, Rate, ToolOptions
from toolrail.tools.output import OutputFormat, output_format
from toolrail.tools.problems import InvalidArguments, InvalidResult, unknown_tool
from toolrail.tools.request import wire_definitions
from toolrail.tools.results import RESULT_LIMIT, TURN_LIMIT, Output
from toolrail.tools.values import to_json

__all__ = [
    "RESULT_LIMIT",
    "TURN_LIMIT",
    "Arguments",
    "Context",
    "Document",
    "Effect",
    "Image",
    "InvalidArguments",
    "InvalidResult",
    "Output",
    "OutputFormat",
    "Rate",
    "Tool",
    "ToolOptions",
    "output_format",
    "to_json",
    "tool",
    "unknown_tool",
    "wire_definitions",
]
