"""Checks the arguments that a reviewer puts in place of Claude's, before anything is decided."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from toolrail.core.events import Reread
from toolrail.core.state import Call
from toolrail.driver import arguments, guards
from toolrail.driver.rereads import on_todays_facts
from toolrail.driver.ruling import Ruling
from toolrail.driver.scene import Reads, Scene
from toolrail.driver.waiting import causes
from toolrail.errors import JournalError, NotFoundError, SetupError, ToolError
from toolrail.journal.decisions import Edit
from toolrail.journal.journal import database_of
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import has_placeholder
from toolrail.records import Approval
from toolrail.runtime import intake
from toolrail.tools import Arguments, Tool
from toolrail.tools.execution import ask


async def check(scene: Scene, approval: Approval, edited: Mapping[str, Any]) -> Edit:
    """Raises a `SetupError` if they are invalid or a guard or a rule refuses them."""
    tool = scene.catalogue.tools.get(approval.tool)
    if tool is None:
        raise NotFoundError(f"This agent no longer has the tool {approval.tool}. Deny the call.")
    given = intake.as_json(edited, "The edited arguments")
    try:
        redacted, checked = await ask(_validate, scene, tool, given, seconds=tool.timeout)
        if approval.state == "pending":  # a repeat of a decision that stands is not judged again
            await _judge(scene, scene.state.calls[approval.call_id], tool, checked.arguments)
    except JournalError:
        raise
    except ToolError as error:
        raise SetupError(f"The edited arguments cannot be used. {scene.vault.mask(str(error))}") from None
    except Exception as error:
        scrubbing.log_failure(scene.vault, f"A check on an edit of {approval.call_id} raised.", error)
        cause = scrubbing.describe(scene.vault, error)
        raise SetupError(
            f"The edit could not be checked, so nothing is decided. Try again. {cause}"
        ) from None
    return Edit(redacted, checked.redacted, checked.digest)


async def _judge(scene: Scene, call: Call, tool: Tool, edited: Arguments) -> None:
    database, ruling = database_of(scene.store.journal), Ruling(scene, scene.kit.rules, call, tool, edited)
    scene.reads[call] = Reads()
    log: list[Reread] = []
    try:
        await on_todays_facts(scene, call, partial(guards.consult, scene, call, tool, edited), log)
        await on_todays_facts(scene, call, ruling.test_conditions, log)
    finally:
        for read in log:
            await database.run(scene.store.post, scene.header.id, read, scene.vault)
    if ruling.counts:
        await database.run(database.read, partial(ruling.count, claim=False))
    if refusals := ruling.broken("refuse"):
        raise ToolError(f"{refusals[0].advice} ({causes(refusals)})")


def _validate(scene: Scene, tool: Tool, given: Any) -> tuple[Any, arguments.Checked]:
    arguments.check(scene, tool, given)  # this teaches the vault any field marked personal
    redacted = scene.vault.redact(given)
    if not tool.real_values and has_placeholder(redacted):
        raise ToolError("This tool may not receive personal data.")
    checked = arguments.check(scene, tool, redacted)
    # The reviewer has edited a validator's output, so one that converts cents to euros would do so twice.
    if arguments.check(scene, tool, checked.redacted, checked.arguments).digest != checked.digest:
        raise ToolError("This tool's validators change their own output. Approve it unchanged, or deny it.")
    return redacted, checked
