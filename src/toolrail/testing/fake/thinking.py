"""Signatures that bind a thinking block to what came before it.

A signature holds all that is needed to check it, so any FakeClaude in any process can. It names the
prompt without its thinking, the previous thinking block, and how many there were. That lets blocks
be removed from either end, but not from the middle, and not be put back. It also says whether a
blank text stood between the two, which may become a space but may not go.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Literal

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.prompt import Piece
from toolrail.testing.fake.wire import Json, Refusal

SIGNED_FIELD = {"thinking": "signature", "redacted_thinking": "data"}
_OURS = "fakeclaude."
_APART = "-"
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Prefix:
    """All that has been read so far, as far as a signature depends on it."""

    def __init__(self, prompt: Iterable[Piece] = ()) -> None:
        self._digest = hashlib.sha256()
        self._previous = "none"
        self._count = 0
        self._after: Literal["thinking", "blank", "other"] = "other"
        for piece in prompt:
            self.add(piece.role, piece.block)

    def add(self, role: str, block: Json) -> None:
        if block.get("type") in SIGNED_FIELD:
            self._after = "thinking"
            if signature := _our_signature(block):
                self._previous = signature.rpartition(".")[2]
                self._count += 1
        elif self._after != "other" and block.get("type") == "text" and not block["text"].strip():
            self._after = "blank"
        else:
            self._after = "other"
            self._digest.update((role + _canonical(block)).encode())

    def sign(self, block: Json) -> Json:
        previous = self._previous + _APART if self._after == "blank" else self._previous
        claim = f"{_OURS}{self._digest.hexdigest()[:24]}.{previous}.{self._count}"
        return {**block, SIGNED_FIELD[block["type"]]: f"{claim}.{_seal(claim, block)}"}

    def has_moved_up(self, signature: str) -> bool:
        return self._after == "thinking" and signature.split(".")[2].endswith(_APART)

    def fits(self, signature: str) -> bool:
        _, digest, previous, count, _ = signature.split(".")
        follows = previous.removesuffix(_APART) == self._previous
        in_order = self._count == 0 or (follows and self._count <= int(count))
        return in_order and digest == self._digest.hexdigest()[:24]


def check_thinking(request: Json, model: Model, prompt: list[Piece]) -> Prefix | None:
    """Gives the prefix of the reply, unless there was nothing to check and so no need to work it out.

    Blocks that FakeClaude did not sign are let through, as the API does with another account's.
    """
    if not any(_our_signature(piece.block) for piece in prompt):
        return None
    binding = (request.get("thinking") or {}).get("block_binding") or {}
    on_mismatch = binding.get("prefix_mismatch_behavior") or ("error" if model.binds_thinking else "ignore")
    prefix = Prefix()
    for piece in prompt:
        if signature := _our_signature(piece.block):
            claim, _, seal = signature.rpartition(".")
            if seal != _seal(claim, piece.block):
                raise Refusal(f"{piece.path}: Invalid `signature` in `thinking` block: it was modified")
            if prefix.has_moved_up(signature):
                raise Refusal(
                    f"{piece.path}: `thinking` or `redacted_thinking` blocks in the latest assistant message "
                    "cannot be modified. A text block before this one is missing."
                )
            if on_mismatch == "error" and not prefix.fits(signature):
                raise Refusal(
                    f"{piece.path}: this `thinking` block is bound to a different conversation. "
                    "The system prompt, the tools or an earlier message changed after it was written."
                )
        prefix.add(piece.role, piece.block)
    return prefix


def _our_signature(block: Json) -> str | None:
    field = SIGNED_FIELD.get(block.get("type", ""))
    return block[field] if field and block[field].startswith(_OURS) else None


def _seal(claim: str, block: Json) -> str:
    return hashlib.sha256(_canonical([claim, block.get("thinking")]).encode()).hexdigest()[:16]
