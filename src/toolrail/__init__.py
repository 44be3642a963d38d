"""A runtime for Claude tool use that you can trust with money."""

import importlib
from typing import TYPE_CHECKING

from toolrail.errors import (
    AccessError,
    ConflictError,
    JournalError,
    ModelError,
    NonComplianceError,
    NotFoundError,
    SetupError,
    ToolError,
    ToolrailError,
    TransientError,
)

if TYPE_CHECKING:
    from toolrail.agent import Agent
    from toolrail.claude import Price, Usage
    from toolrail.config.delegates import hand_over
    from toolrail.config.settings import ProposedCall
    from toolrail.core.limits import Limits
    from toolrail.journal import Journal
    from toolrail.money import Money, Quote
    from toolrail.records import Approval, CallRecord, Message, Receipt, Result
    from toolrail.tools import Context, Document, Image, Tool, tool
    from toolrail.tools.deferred import Deferred

__all__ = [
    "AccessError",
    "Agent",
    "Approval",
    "CallRecord",
    "ConflictError",
    "Context",
    "Deferred",
    "Document",
    "Image",
    "Journal",
    "JournalError",
    "Limits",
    "Message",
    "ModelError",
    "Money",
    "NonComplianceError",
    "NotFoundError",
    "Price",
    "ProposedCall",
    "Quote",
    "Receipt",
    "Result",
    "SetupError",
    "Tool",
    "ToolError",
    "ToolrailError",
    "TransientError",
    "Usage",
    "hand_over",
    "tool",
]

# Imported on first use, so that `toolrail --help` and the journal commands stay quick.
_HOMES = {
    "agent": ("Agent",),
    "claude": ("Price", "Usage"),
    "core.limits": ("Limits",),
    "journal": ("Journal",),
    "money": ("Money", "Quote"),
    "records": ("Approval", "CallRecord", "Message", "Receipt", "Result"),
    "config.delegates": ("hand_over",),
    "config.settings": ("ProposedCall",),
    "tools.deferred": ("Deferred",),
    "tools": ("Context", "Document", "Image", "Tool", "tool"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"toolrail.{home}"), name)
        raise AttributeError(f"module 'toolrail' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
