"""Words in a message that are not its sender's: a forwarded message, or the one that they reply to.

A quotation is a text document, known by its title. So it is redacted like any text, but is no part of
`text_of` the message, which is all that counts as the user's own words.
"""

from typing import Literal

from toolrail.core.transcript import attachments_of, text_of
from toolrail.core.vocabulary import Block

Quoted = Literal["forwarded", "replied to", "forwarded, replied to"]
_TITLES: dict[Quoted, str] = {
    "forwarded": "A forwarded message, which the user did not write",
    "replied to": "The earlier message of this chat that the user replies to",
    "forwarded, replied to": "The message that the user replies to, which someone else wrote",
}


def quotation(kind: Quoted, text: str) -> Block:
    source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "source": source, "title": _TITLES[kind]}


def quoted(block: Block) -> Quoted | None:
    """What kind of quotation a block is, if it is one."""
    match block:
        case {"type": "document", "source": {"type": "text", "data": str()}, "title": title}:
            return next((kind for kind in _TITLES if _TITLES[kind] == title), None)
    return None


def with_quotations(blocks: list[Block]) -> str:
    """A message's text for people to read, after what it quotes."""
    quotations = [(kind, it["source"]["data"]) for it in blocks if (kind := quoted(it))]
    lines = [f"> ({kind}) " + text.replace("\n", "\n> ") for kind, text in quotations]
    return "\n".join(filter(None, [*lines, text_of(blocks)]))


def files_of(blocks: list[Block]) -> list[str]:
    """The types of the blocks that `with_quotations` does not show, such as "image"."""
    return attachments_of(block for block in blocks if not quoted(block))
