"""Restores and validates a call's arguments, and binds them by a hash."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from toolrail.config.delegates import delegate_of
from toolrail.core.events import StoredQuote
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call
from toolrail.driver.conversation import Conversation
from toolrail.errors import ToolError
from toolrail.privacy import scrubbing, urls
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.restoring import could_be, restored
from toolrail.tools import Arguments, Tool

_IN_A_URL = (
    "Not run: personal data may not be put into a URL. Use a URL exactly as the user or a result gave it, or "
    "one without placeholders. The tool would need real_values=True to allow it."
)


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
    quote: StoredQuote | None = None


def check(conversation: Conversation, tool: Tool, raw: Any, like: Arguments | None = None) -> Checked:
    with collect_marked() as marked:
        arguments = restored(conversation.vault, raw, partial(tool.validate, like=like))
    redacted = identity = scrubbing.scrub_arguments(conversation.vault, arguments.data, marked)
    if arguments.identity != arguments.data:
        identity = scrubbing.scrub_arguments(conversation.vault, arguments.identity, marked)
    return Checked(arguments, redacted, _digest(conversation, tool, arguments.identity, identity))


def _digest(conversation: Conversation, tool: Tool, real: Any, redacted: Any) -> str:
    """A card number is shortened first, since trying every number would reverse the hash."""

    def hashed(values: Any) -> str:
        canonical = json.dumps([conversation.header.salt, tool.name, values], sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:32]

    vault, whole = conversation.vault, hashed(real)
    if not vault.card_numbers:
        return whole
    shortened = vault.reveal_for_hashing(redacted)
    # Earlier releases hashed the whole number, and a call that they left open must still be recognised.
    is_stored = any(whole in call.digests for call in list(conversation.state.calls.values()))
    return whole if is_stored or shortened == vault.reveal(redacted) else hashed(shortened)


def of_call(conversation: Conversation, tool: Tool, call: Call) -> Checked:
    """Validates a call's arguments. One that was approved or started before must get the same ones now.

    Claude's input usually gives them again. Where it does not, as with "tomorrow" or a generated default,
    the validated ones that were stored may.
    """
    attempt = partial(check, conversation, tool)
    if not call.digests:
        checked = attempt(call.input)
        # A read that we run again is not among the calls. Its arguments were let through before.
        if call.id in conversation.state.calls and not tool._real_values_in_urls:
            _refuse_made_up_urls(conversation, call)
        return checked
    fresh = attempt(call.decision.input if call.decision and call.edited else call.input)
    is_same_call = fresh.digest == call.digests[-1]
    has_defaults = fresh.arguments.data != fresh.arguments.identity
    if is_same_call and (
        not has_defaults or are_same(conversation.vault.reveal(call.arguments), fresh.arguments.data)
    ):
        return fresh
    with suppress(ToolError):
        stored = attempt(call.arguments, fresh.arguments)
        if stored.digest == call.digests[-1]:
            return stored
    if is_same_call:  # The digest leaves defaults out, so no later check would notice that they are new.
        raise ToolError("Its defaults cannot be read back from the stored call.")
    return fresh


def is_twin(tool: Tool, stored: Any, new: Arguments) -> bool:
    """Whether another conversation's call is this one, though its defaults may be missing or generated."""
    if are_same(stored, new.data):
        return True
    try:
        return tool.validate(stored, new).identity == new.identity
    except Exception:  # the tool has changed since, or a validator fails
        return False


def _refuse_made_up_urls(conversation: Conversation, call: Call) -> None:
    """Text that Claude has read may tell it to send a personal value to a stranger's host."""
    for url in urls.with_placeholders(call.input, conversation.vault.reveal):
        if not _was_given(conversation, call, conversation.vault.reveal(url)):
            raise ToolError(_IN_A_URL)


def _was_given(conversation: Conversation, call: Call, url: str) -> bool:
    """Whether a URL came from a person, the application or a tool's result, and not from a model."""
    if any(urls.stands_in(url, said) for said in _from_outside(conversation)):
        return True
    tools = (
        tool for _, setup in conversation.setup.lineage[0].family() for tool in setup.catalogue.tools.values()
    )
    agents = {tool.name for tool in tools if delegate_of(tool)}
    for earlier in conversation.context(call).calls:
        if STAGES[earlier.outcome].succeeded and earlier.name not in agents:
            if urls.stands_in(url, earlier.arguments):
                return False  # a later result only repeats it
            if urls.stands_in(url, earlier.output):
                return True
    return False


def _from_outside(conversation: Conversation) -> Iterator[Any]:
    """What the user, staff and the application have given, and the documents in results."""
    state = conversation.state
    yield from conversation.said_by_user()
    given: list[Any] = [state.briefing, [*state.staff_messages.values()]]
    given += [call.media for call in state.calls.values()]
    for message in (run.message for run in state.runs_by_message.values()):
        if message and not message.delegated:
            earlier = [it for it in message.history if it["role"] == "user"]
            given += [message.content, earlier, message.outside, (message.direct or {}).get("urls")]
    yield conversation.vault.reveal(given)


def are_same(one: Any, other: Any) -> bool:
    """Compares another conversation's stored arguments with real ones. A lost card may have been any."""
    return could_be(one, other)
