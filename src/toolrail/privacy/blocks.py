"""Redacts the API's content blocks: the text in every field, whatever the kind of block."""

from collections.abc import Callable
from typing import Any

from toolrail.core.vocabulary import Block
from toolrail.privacy.vault import Vault

Change = Callable[[Any], Any]

_FOR_THE_API = frozenset({"type", "role", "id", "name", "signature", "error_code", "retrieved_at"})
_ENDINGS = ("_id", "_type", "_name")


def redact_blocks(vault: Vault, blocks: list[Block]) -> list[Block]:
    """A redacted copy of blocks, or of whole messages. Ids, bytes and the addresses of media stay."""
    before, parts = vault.known_by_heart, 0

    def redact(value: Any) -> Any:
        nonlocal parts
        parts += 1
        return vault.redact(value)

    redacted: list[Block] = _changed(blocks, redact)
    if (
        parts > 1 and vault.known_by_heart != before
    ):  # a value that a later part gave away may stand in an earlier one
        redacted = _changed(redacted, vault.redact)
    return redacted


def _changed(part: Any, change: Change) -> Any:
    if isinstance(part, str):
        return change(part)
    if isinstance(part, list):
        return [_changed(item, change) for item in part]
    if not isinstance(part, dict) or part.get("type") in ("base64", "url", "redacted_thinking"):
        return part
    return {key: _field(key, value, change) for key, value in part.items()}


def _field(key: str, value: Any, change: Change) -> Any:
    if key == "input":
        return change(value)
    if key in _FOR_THE_API or key.endswith(_ENDINGS) or key.startswith("encrypted_"):
        return value
    return _changed(value, change)
