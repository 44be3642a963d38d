"""Checks the arguments that a reviewer puts in place of Claude's, before anything is decided."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from toolrail.core.events import Reread, StoredQuote
from toolrail.core.state import Call
from toolrail.driver.calls import arguments, guards, quotes
from toolrail.driver.calls.gates import causes
from toolrail.driver.calls.rereads import on_todays_facts
from toolrail.driver.calls.rules import Ruling
from toolrail.driver.conversation import Conversation, Reads
from toolrail.errors import JournalError, NotFoundError, SetupError, ToolError
from toolrail.journal.log.decisions import Edit
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import has_placeholder
from toolrail.records import Approval
from toolrail.runtime import intake
from toolrail.tools import Tool
from toolrail.tools.execution import ask


async def check(conversation: Conversation, approval: Approval, edited: Mapping[str, Any]) -> Edit:
    """Raises a `SetupError` if they are invalid or a guard or a rule refuses them."""
    tool = conversation.catalogue.tools.get(approval.tool)
    if tool is None:
        raise NotFoundError(f"This agent no longer has the tool {approval.tool}. Deny the call.")
    given = intake.as_json(edited, "The edited arguments")
    try:
        redacted, checked = await ask(_validate, conversation, tool, given, seconds=tool.timeout)
        quote = None
        if approval.state == "pending":  # a repeat of a decision that stands is not judged again
            quote = await _judge(conversation, conversation.state.calls[approval.call_id], tool, checked)
    except JournalError:
        raise
    except ToolError as error:
        raise SetupError(
            f"The edited arguments cannot be used. {conversation.vault.mask(str(error))}"
        ) from None
    except Exception as error:
        scrubbing.log_failure(conversation.vault, f"A check on an edit of {approval.call_id} raised.", error)
        cause = scrubbing.describe(conversation.vault, error)
        raise SetupError(
            f"The edit could not be checked, so nothing is decided. Try again. {cause}"
        ) from None
    return Edit(redacted, checked.redacted, checked.digest, quote)


async def _judge(
    conversation: Conversation, call: Call, tool: Tool, edited: arguments.Checked
) -> StoredQuote | None:
    """Returns the quote for the new arguments."""
    store, ruling = conversation.store, Ruling(conversation, call, tool, edited.arguments)
    conversation.reads[call] = Reads()
    log: list[Reread] = []
    proposed = conversation, call, tool, edited.arguments
    try:
        quote = await on_todays_facts(conversation, call, partial(quotes.make, *proposed), log)
        await on_todays_facts(conversation, call, partial(guards.consult, *proposed), log)
        await on_todays_facts(conversation, call, ruling.test, log)
    finally:
        for read in log:
            await store.run(store.post, conversation.header.id, read, conversation.vault)
    if (claim := ruling.claim(edited.redacted)).counts:
        ruling.hear((await store.run(store.look, conversation.header, conversation.vault, claim)).excesses)
    if refusals := ruling.broken("refuse"):
        raise ToolError(causes(refusals))
    return quote


def _validate(conversation: Conversation, tool: Tool, given: Any) -> tuple[Any, arguments.Checked]:
    arguments.check(conversation, tool, given)  # this teaches the vault any field marked personal
    redacted = conversation.vault.redact(given)
    if not tool.real_values and has_placeholder(redacted):
        raise ToolError("This tool may not receive personal data.")
    checked = arguments.check(conversation, tool, redacted)
    # The reviewer has edited a validator's output, so one that converts cents to euros would do so twice.
    if arguments.check(conversation, tool, checked.redacted, checked.arguments).digest != checked.digest:
        raise ToolError("This tool's validators change their own output. Approve it unchanged, or deny it.")
    return redacted, checked
