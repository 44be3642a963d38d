"""Checks a caller's message, and redacts it on its way into the journal."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Literal

from toolrail.config.catalogue import Catalogue
from toolrail.core import prompts
from toolrail.core.events import Entry, Received, StaffSaid
from toolrail.core.state import State
from toolrail.core.transcript import text_block, text_of
from toolrail.core.vocabulary import THINKING, Block
from toolrail.errors import AccessError, ConflictError, NotFoundError, SetupError
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.conversations import Sender
from toolrail.options import check_name
from toolrail.privacy import urls
from toolrail.privacy.answers import LINES_READ, Line
from toolrail.privacy.blocks import redact_blocks
from toolrail.privacy.cutting import off_loop_if_large
from toolrail.privacy.given import PersonalValues, check_personal
from toolrail.privacy.restoring import could_be
from toolrail.privacy.vault import Vault
from toolrail.runtime.history import repaired
from toolrail.tools import (
    Document,
    Image,
    InvalidResult,
    OutputFormat,
    Tool,
    media,
    output_format,
    to_json,
    unknown_tool,
)
from toolrail.tools.execution import ask
from toolrail.views.snapshot import Snapshot

MAX_MESSAGE = 500_000
"""Characters of text in one message."""

MAX_DATA = 65_536
"""Characters of JSON in `data`."""

Content = str | Image | Document | Sequence[str | Image | Document | Mapping[str, Any]]
ToolChoice = Literal["auto", "any", "none"] | Tool


@dataclass(frozen=True, kw_only=True)
class Incoming:
    """A caller's message, checked but not yet redacted."""

    id: str
    conversation: str
    sender: Sender
    content: list[Block]
    history: list[Block]
    originals: list[str] = field(default_factory=list)
    """Digests of its images as they were sent, by which a repeat is known."""
    tool_choice: Block | None = None
    output: OutputFormat[Any] | None = None
    direct: Block | None = None
    outside: Block | None = None
    personal: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def owner(self) -> Sender | None:
        """Whose the conversation must be, or becomes. None for news from the application."""
        return None if self.outside else self.sender

    def is_new(self, state: State, vault: Vault, mail: Sequence[Entry] = ()) -> bool:
        """False if the conversation has this message already. Raises if it cannot take it."""
        posted = (it for _, _, it in mail if isinstance(it, Received) and it.message == self.id)
        if earlier := state.received(self.id) or next(posted, None):
            if not _is_repeat(earlier, self, vault):
                raise ConflictError(
                    f"The message_id {self.id!r} was already used for another message. Give each its own."
                )
            return False
        if self.history and (state.transcript or state.waiting):
            raise SetupError("`history` only starts a conversation, and this one has begun. Leave it out.")
        if state.runs_by_message and state.direct != bool(self.direct):
            raise SetupError(
                "One conversation cannot hold both an MCP client's calls and messages for Claude."
            )
        return True

    async def received(self, state: State, vault: Vault, mail: Sequence[Entry] = ()) -> Received | None:
        """The event that stores it, redacted. None if the conversation has it already.

        A long text made of number-like pieces takes seconds to redact, so it leaves the event loop.
        """
        if not await off_loop_if_large(self.content, partial(self.is_new, state, vault, mail)):
            return None
        last_lines = list(islice(_last_lines(state, mail), LINES_READ))
        parts = [self.content, self.history, self.direct, self.outside]
        return await off_loop_if_large(parts, partial(self._redact, vault, last_lines))

    def _redact(self, vault: Vault, last_lines: list[Line]) -> Received:
        if self.outside:
            data = vault.redact(self.outside["data"])
            return Received(self.id, outside={"data": data, "notice": prompts.outside_event(data)})
        vault.learn(self.personal)
        messages = redact_blocks(vault, [*self.history, {"role": "user", "content": self.content}])
        *history, own = vault.without_codes(messages, last_lines)
        return Received(
            self.id,
            history=history,
            content=own["content"],
            originals=self.originals,
            tool_choice=self.tool_choice,
            output=self.output.schema if self.output else None,
            output_enforced=bool(self.output and self.output.strict),
            direct=self.direct and _redacted_call(self.direct, vault),
        )


async def message(agent: str, catalogue: Catalogue, content: Content, **options: Any) -> Incoming:
    """Checks a message. One that may hold images gets a thread of its own, since it may wait for others."""
    check = partial(_message, agent, catalogue, content, **options)
    if all(isinstance(part, str) for part in _parts(content)) and not options.get("history"):
        return check()
    checked: Incoming = await ask(check, seconds=math.inf)
    return checked


def _message(
    agent: str,
    catalogue: Catalogue,
    content: Content,
    *,
    user: str | None = None,
    conversation: str | None = None,
    message_id: str | None = None,
    history: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: ToolChoice = "auto",
    output: Any = None,
    consent: bool | None = None,
    data: Any = None,
    personal: PersonalValues | None = None,
) -> Incoming:
    for name, value in {"user": user, "conversation": conversation, "message_id": message_id}.items():
        if value is not None:
            check_name(name, value)
    if conversation is None and message_id is not None:
        # A repeat must find the conversation that the first one started.
        conversation = (
            "conv_" + hashlib.sha256(json.dumps([agent, user, message_id]).encode()).hexdigest()[:25]
        )
    blocks = _blocks(content, "The message")
    if not blocks:
        raise SetupError("The message is empty.")
    if any(block["type"] in ("tool_use", "tool_result") for block in blocks):
        raise SetupError("A message cannot hold tool calls or results. Those of the past go in `history`.")
    return Incoming(
        id=message_id or new_id("msg"),
        conversation=conversation or new_id("conv"),
        sender=Sender(user, None if consent is None else bool(consent), data_as_text(data)),
        content=blocks,
        originals=media.digests(_parts(content)),
        personal=check_personal(personal),
        history=_history(history or ()),
        tool_choice=_choice(tool_choice, catalogue),
        output=None if output is None else output_format(output, placeholder=catalogue.placeholder),
    )


def repeat_of(snapshot: Snapshot, message_id: str, user: str | None) -> Incoming:
    """A stored message as its sender would send it again."""
    header = snapshot.header
    if header.user != user:
        raise AccessError(f"Conversation {header.id!r} belongs to another user.")
    for _, _, event in reversed(snapshot.entries):
        if isinstance(event, Received) and event.message == message_id and event.is_from_user:
            content, sender = snapshot.vault.reveal(event.content), Sender(user, number=header.number)
            return Incoming(
                id=message_id,
                conversation=header.id,
                sender=sender,
                content=content,
                history=[],
                originals=event.originals,
            )
    raise NotFoundError(f"Conversation {header.id!r} has no message {message_id[:200]!r}.")


def direct_call(tool: str, arguments: object, *, user: str | None, conversation: str) -> Incoming:
    """A call that a client asks for itself, with no model."""
    check_name("conversation", conversation)
    if user is not None:
        check_name("user", user)
    direct = {
        "id": new_id("call"),
        "tool": as_json(tool, "The name"),
        "input": as_json(arguments, "The arguments"),
    }
    return Incoming(
        id=direct["id"], conversation=conversation, sender=Sender(user), content=[], history=[], direct=direct
    )


def outside_event(conversation: str, data: object, message_id: str | None) -> Incoming:
    """Something that the application tells Claude of, in a conversation that exists."""
    check_name("conversation", conversation)
    id = new_id("msg") if message_id is None else message_id
    check_name("message_id", id)
    outside = {"data": json.loads(data_as_text(data) or "null")}
    return Incoming(
        id=id, conversation=conversation, sender=Sender(None), content=[], history=[], outside=outside
    )


def _redacted_call(direct: Block, vault: Vault) -> Block:
    """It notes the `urls` that the client wrote with real values, since those may get them back."""
    redacted = vault.redact(direct["input"])
    written_out = urls.with_placeholders(redacted, vault.reveal)
    if written_out and not urls.with_placeholders(direct["input"], vault.reveal):
        return {**direct, "input": redacted, "urls": sorted(written_out)}
    return {**direct, "input": redacted}


def _last_lines(state: State, mail: Sequence[Entry]) -> Iterator[Line]:
    """What the customer, Claude and staff have said, newest first."""
    yield from (Line(False, it.text) for _, _, it in reversed(mail) if isinstance(it, StaffSaid))
    yield from (Line(it["from"] == "user", it["text"]) for it in reversed(state.unheard) if "text" in it)
    for source, role, blocks in reversed(state.transcript.parts):
        if source in ("history", "message", "reply") and (text := text_of(blocks)):
            yield Line(role == "user", text)
    if state.last_run:  # a compaction may have dropped its replies
        yield from (Line(False, text) for text in reversed(state.last_run.said))


def _is_repeat(earlier: Received, again: Incoming, vault: Vault) -> bool:
    (said, files), (said_again, files_again) = _essence(earlier), _essence(again)
    return files == files_again and could_be(vault.reveal(said), vault.reveal(said_again))


def _essence(message: Received | Incoming) -> tuple[object, list[object]]:
    """What a message says, and its files."""
    if message.outside:
        return message.outside["data"], []
    content = message.content
    sources = [
        block["source"]
        for block in content
        if isinstance(block.get("source"), dict) and not _is_redrawn(block)
    ]
    files: list[object] = [source for source in sources if source.get("type") in ("base64", "file")]
    files += message.originals or media.digests(content)
    return [text_of(content), [block["type"] for block in content]], files


def _is_redrawn(block: Block) -> bool:
    return bool(block["type"] == "image" and block["source"].get("type") == "base64")


def as_json(value: object, what: str) -> Any:
    try:
        return to_json(value)
    except InvalidResult as error:
        raise SetupError(f"{what} cannot be written as JSON. {error}") from None


def _blocks(content: object, what: str) -> list[Block]:
    if isinstance(content, str | Image | Document):
        content = [content]
    if not isinstance(content, list | tuple):
        raise SetupError(f"{what} must be a text or a list of content blocks, not {type(content).__name__}.")
    given = _as_dicts(content, what)
    if not all(map(_is_block, given)):
        raise SetupError(
            f'{what} has a part that is not a content block, such as {{"type": "text", "text": "Hi"}}.'
        )
    if (size := sum(len(block["text"]) for block in given if block["type"] == "text")) > MAX_MESSAGE:
        raise SetupError(f"{what} has {size:,} characters; the limit is {MAX_MESSAGE:,}.")
    # Cache marks are ours to place, and thinking from elsewhere is bound to another prefix.
    return [
        {key: value for key, value in block.items() if key != "cache_control" and value is not None}
        for block in as_json(given, what)
        if block["type"] not in THINKING and (block["type"] != "text" or block["text"].strip())
    ]


def _parts(content: object) -> list[Any]:
    """Blocks that are the SDK's objects become dicts."""
    parts = content if isinstance(content, list | tuple) else [content]
    return [part.to_dict() if hasattr(part, "to_dict") else part for part in parts]


def _as_dicts(parts: Sequence[Any], what: str) -> list[Any]:
    try:
        files = iter(media.split(parts)[1])
        given = media.with_images_redrawn(_parts(parts))
    except InvalidResult as error:
        raise SetupError(f"{what} cannot be sent. {str(error).replace('A result', 'It')}") from None

    def as_dict(part: Any) -> Any:
        if isinstance(part, Image | Document):
            return next(files)
        return text_block(part) if isinstance(part, str) else part

    return [as_dict(part) for part in given]


def data_as_text(data: object) -> str | None:
    if data is None:
        return None
    text = json.dumps(as_json(data, "`data`"), sort_keys=True)
    if len(text) > MAX_DATA:
        raise SetupError(f"`data` has {len(text):,} characters of JSON; the limit is {MAX_DATA:,}.")
    return text


def _is_block(block: Any) -> bool:
    match block:
        case {"type": "text", "text": str()} | {"type": "tool_use" | "server_tool_use", "id": str()}:
            return True
        case {"type": "tool_result", "tool_use_id": str()}:
            content = block.get("content")
            return (
                all(map(_is_block, content)) if isinstance(content, list) else isinstance(content, str | None)
            )
        case {"type": str(kind)}:
            return kind not in ("text", "tool_use", "server_tool_use", "tool_result")
    return False


def _history(history: Sequence[Mapping[str, Any]]) -> list[Block]:
    if not isinstance(history, Iterable):
        raise SetupError(f"`history` is a list of messages, not {type(history).__name__}.")
    messages = []
    for number, given in enumerate(history, 1):
        if not isinstance(given, Mapping) or given.get("role") not in ("user", "assistant"):
            raise SetupError(
                f'Message {number} of `history` needs the role "user" or "assistant", and content.'
            )
        # Other stores hold messages with nothing in them, which the API would refuse.
        if content := _blocks(given.get("content") or [], f"Message {number} of `history`"):
            messages.append({"role": given["role"], "content": content})
    return repaired(messages)


def _choice(choice: object, catalogue: Catalogue) -> Block | None:
    if choice == "auto":
        return None
    if choice == "none":
        return {"type": "none"}
    if choice == "any":
        if not catalogue.tools and not catalogue.server_tools:
            raise SetupError('tool_choice="any" needs an agent with tools.')
        return {"type": "any"}
    if not isinstance(choice, Tool):
        raise SetupError(f'tool_choice is "auto", "any", "none" or a Tool, not {choice!r}.')
    if choice.name not in catalogue.tools:
        raise SetupError(
            f"tool_choice must be one of the agent's tools. {unknown_tool(choice.name, catalogue.tools)}"
        )
    return {"type": "tool", "name": choice.name}
