"""Redacts the API's content blocks: the text in every field, whatever the kind of block."""

from typing import Any

from toolrail.core.vocabulary import Block
from toolrail.privacy.vault import Vault

_FOR_THE_API = frozenset({"type", "role", "id", "name", "signature", "error_code", "retrieved_at"})
_ENDINGS = ("_id", "_type", "_name")


def redact_blocks(vault: Vault, blocks: list[Block]) -> list[Block]:
    """A redacted copy of blocks, or of whole messages. Ids, bytes and the addresses of media stay."""
    before = vault.size
    redacted: list[Block] = _redacted(vault, blocks)
    if vault.size != before:  # a value that a later block gave away may stand in an earlier one too
        redacted = _redacted(vault, redacted)
    return redacted


def _redacted(vault: Vault, part: Any) -> Any:
    if isinstance(part, str):
        return vault.redact(part)
    if isinstance(part, list):
        return [_redacted(vault, item) for item in part]
    if not isinstance(part, dict):
        return part
    if part.get("type") in ("base64", "url", "redacted_thinking"):
        return part
    return {key: _field(vault, key, value) for key, value in part.items()}


def _field(vault: Vault, key: str, value: Any) -> Any:
    if key == "input":
        return vault.redact(value)
    if key in _FOR_THE_API or key.endswith(_ENDINGS) or key.startswith("encrypted_"):
        return value
    return _redacted(vault, value)
