"""The words and small types that every room shares. docs/reference.md explains each."""

import re
from typing import Any, Literal, NamedTuple

Block = dict[str, Any]
"""A content block or a message, as the API spells it."""

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")

Outcome = Literal[
    "queued",
    "pending_confirmation",
    "confirmed",
    "pending_approval",
    "approved",
    "running",
    "deferred",
    "unknown",
    "ok",
    "error",
    "unavailable",
    "timeout",
    "invalid_result",
    "happened",
    "not_happened",
    "unknown_tool",
    "not_offered",
    "invalid_arguments",
    "vetoed",
    "blocked",
    "duplicate",
    "budget_exceeded",
    "rate_limited",
    "declined",
    "replaced",
    "denied",
    "expired",
    "cancelled",
    "not_run",
]
"""Where a call stands. `lifecycle.py` says what each means."""

Status = Literal[
    "needs_review",
    "refused",
    "truncated",
    "limit_reached",
    "pending_confirmation",
    "pending_approval",
    "with_staff",
    "completed",
]

RunEnding = Literal[Status, "failed"]
"""How a run ended. One that failed raised an error, and so has no result to hold a status."""

Reason = Literal[
    "unknown_outcome",
    "refusal",
    "max_tokens",
    "context_window",
    "empty_reply",
    "schema_enforcement_failed",
    "unknown_stop_reason",
    "call_not_run",
    "cancelled",
    "interrupted",
    "iterations",
    "identical_turns",
    "tokens",
    "usd",
    "user_usd_per_day",
    "usd_per_day",
    "confirmation",
    "approval",
    "rate_limit",
    "obstacle",
    "handover",
]

STATUS_OF: dict[Reason, Status] = {
    "unknown_outcome": "needs_review",
    "refusal": "refused",
    "max_tokens": "truncated",
    "context_window": "truncated",
    "empty_reply": "truncated",
    "schema_enforcement_failed": "truncated",
    "unknown_stop_reason": "truncated",
    "call_not_run": "truncated",
    "cancelled": "truncated",
    "interrupted": "truncated",
    "iterations": "limit_reached",
    "identical_turns": "limit_reached",
    "tokens": "limit_reached",
    "usd": "limit_reached",
    "user_usd_per_day": "limit_reached",
    "usd_per_day": "limit_reached",
    "confirmation": "pending_confirmation",
    "approval": "pending_approval",
    "rate_limit": "pending_approval",
    "obstacle": "pending_approval",
    "handover": "with_staff",
}

Gate = Literal["confirmation", "approval"]
"""Who must agree to a call: its user, or a reviewer."""

Decision = Literal[
    "confirmed", "declined", "replaced", "approved", "denied", "expired", "happened", "not_happened"
]

Source = Literal["history", "message", "result", "note", "briefing", "instruction"]
"""Where a part of the transcript came from."""

Cause = Literal[
    "authentication",
    "permission",
    "billing",
    "model_not_found",
    "settings",
    "rate_limit",
    "overloaded",
    "server",
    "connection",
    "gateway",
    "unrecognised",
    "too_long",
    "media",
    "content",
    "compliance",
]
"""Why the API gave no usable reply. docs/long-conversations.md explains each."""

Failure = Literal["model", "compliance"]
"""Why a run ended in an exception: the API refused it for good, or Claude would not comply."""


class Secret(NamedTuple):
    """A personal value, and the placeholder that stands for it."""

    placeholder: str
    kind: str
    value: str
