"""Restores and validates a call's arguments, and binds them by a hash."""

import hashlib
import json
from functools import partial
from typing import Any, NamedTuple

from toolrail.core.state import Call
from toolrail.driver.scene import Scene
from toolrail.errors import ToolError
from toolrail.privacy import scrubbing
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.restoring import restored
from toolrail.tools import Arguments, Tool


class Checked(NamedTuple):
    """Valid arguments: with real values, as the log shows them, and as a hash."""

    arguments: Arguments
    redacted: Any
    digest: str


class Permit(NamedTuple):
    """A call with its tool and its valid arguments."""

    call: Call
    tool: Tool
    checked: Checked
    key: str | None
    """The key of the earlier call that this one runs again."""


def check(scene: Scene, tool: Tool, raw: Any) -> Checked:
    with collect_marked() as marked:
        arguments = restored(scene.vault, raw, tool.validate)
    canonical = json.dumps([scene.header.salt, tool.name, arguments.data], sort_keys=True)
    digest = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    return Checked(arguments, scrubbing.scrub_arguments(scene.vault, arguments.data, marked), digest)


def of_call(scene: Scene, tool: Tool, call: Call) -> Checked:
    """Validates a call's arguments. One that was approved or started before must get the same ones now.

    Claude's input usually gives them again. Where it does not, as with "tomorrow" or a generated default,
    the validated ones that were stored may.
    """
    attempt = partial(check, scene, tool)
    if call.outcome == "queued":
        return attempt(call.input)
    fresh = attempt(call.decision.input if call.decision and call.edited else call.input)
    if fresh.digest == call.digests[-1]:
        return fresh
    try:
        stored = attempt(call.arguments)
    except ToolError:
        return fresh
    return stored if stored.digest == call.digests[-1] else fresh


def are_same(one: Any, other: Any) -> bool:
    """Compares the real values of two conversations, where a number that was masked comes back as text."""

    def as_texts(value: Any) -> Any:
        return json.loads(json.dumps(value), parse_int=str, parse_float=str)

    return bool(as_texts(one) == as_texts(other))
