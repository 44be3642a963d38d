"""Checks the arguments that a reviewer puts in place of Claude's."""

from collections.abc import Mapping
from typing import Any

from toolrail.core.state import Header
from toolrail.driver import admission
from toolrail.errors import NotFoundError, SetupError, ToolError
from toolrail.privacy.vault import Vault, has_placeholder
from toolrail.records import Approval
from toolrail.runtime import intake
from toolrail.tools import Tool


def validate(
    tools: Mapping[str, Tool], arguments: Mapping[str, Any], approval: Approval, header: Header, vault: Vault
) -> tuple[Any, Any, str]:
    if approval.tool not in tools:
        raise NotFoundError(f"This agent no longer has the tool {approval.tool}. Deny the call.")
    tool = tools[approval.tool]
    try:
        given = intake.as_json(arguments, "The edited arguments")
        admission.check(tool, given, vault, header.salt)  # this teaches the vault any field marked personal
        redacted = vault.redact(given)
        if not tool.real_values and has_placeholder(redacted):
            raise ToolError("This tool may not receive personal data.")
        checked = admission.check(tool, redacted, vault, header.salt)
    except ToolError as error:
        raise SetupError(f"The edited arguments cannot be used. {vault.mask(str(error))}") from None
    return redacted, checked.redacted, checked.digest
