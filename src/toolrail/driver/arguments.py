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
from toolrail.privacy.restoring import could_be, restored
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
    redacted = scrubbing.scrub_arguments(scene.vault, arguments.data, marked)
    return Checked(arguments, redacted, _digest(scene, tool, arguments.data, redacted))


def _digest(scene: Scene, tool: Tool, real: Any, redacted: Any) -> str:
    """A card number is shortened first, since trying every number would reverse the hash."""

    def hashed(values: Any) -> str:
        canonical = json.dumps([scene.header.salt, tool.name, values], sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:32]

    vault, whole = scene.vault, hashed(real)
    if not vault.card_numbers:
        return whole
    shortened = vault.reveal_for_hashing(redacted)
    # Earlier releases hashed the whole number, and a call that they left open must still be recognised.
    is_stored = any(whole in call.digests for call in list(scene.state.calls.values()))
    return whole if is_stored or shortened == vault.reveal(redacted) else hashed(shortened)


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
    """Compares another conversation's stored arguments with real ones. A lost card may have been any."""
    return could_be(one, other)
