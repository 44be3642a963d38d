"""The JSON that the API takes and gives, beside the records that the Python interface has too."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from toolrail.core.vocabulary import RunEnding
from toolrail.journal.log.decisions import MAX_REASON
from toolrail.money import Money
from toolrail.options import MAX_NAME
from toolrail.records import Approval, Receipt
from toolrail.runtime.handover import Handover
from toolrail.runtime.intake import MAX_MESSAGE
from toolrail.server.inbox import InboxItem
from toolrail.server.problems import Problem, ProblemType
from toolrail.tools import Document, Image
from toolrail.tools.media import MAX_MEDIA
from toolrail.views.messages import Message

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Remark = Annotated[str, Field(max_length=MAX_REASON)]


AgentName = Annotated[Name | None, Field(description="Needed if several are served.")]
Personal = Annotated[
    dict[str, str | list[str | None] | None] | None,
    Field(description='Values to mask from now on, by kind, such as {"name": ["Erika Muster"]}.'),
]


class _Input(BaseModel):
    # A misspelt `message_id`, `arguments` or filter must not pass for one that was left out.
    model_config = ConfigDict(extra="forbid")


class Attachment(_Input):
    """An image or a document. It is not redacted."""

    media_type: str = Field(description="An image type such as image/jpeg, application/pdf or text/plain.")
    data: str = Field(description="The file in base64.")
    title: str | None = Field(None, description="For a document.")

    def decoded(self) -> Image | Document:
        try:
            data = base64.b64decode("".join(self.data.split()), validate=True)
        except ValueError:
            raise Problem(
                "invalid_request",
                "An attachment's `data` must be the file in base64, with no `data:` prefix.",
            ) from None
        if self.media_type.startswith("image/"):
            return Image(data, self.media_type)
        return Document(data, self.media_type, self.title)


class Send(_Input):
    """A customer's message."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"message": "Where is my order?", "user": "cust-1"}]}
    )

    message: str = Field(max_length=MAX_MESSAGE, description="It may be empty beside attachments.")
    attachments: list[Attachment] = Field([], max_length=MAX_MEDIA)
    user: Name | None = Field(None, description="Your id of the signed-in customer.")
    conversation: Name | None = Field(None, description="Continues it, or starts it under this id.")
    message_id: Name | None = Field(None, description="A repeat joins the first run, or gets its result.")
    agent: AgentName = None
    consent: bool | None = Field(None, description="The conversation may be recorded for tests.")
    data: Any = Field(None, description="JSON for the tools, as `ctx.data`. Claude never sees it.")
    personal: Personal = None
    stream: bool = Field(False, description="Answer with server-sent events.")


class Answer(_Input):
    """Who answers a confirmation."""

    user: Name | None = Field(
        None, description="Your id of the signed-in customer, whose conversation it is."
    )


class NewTicket(_Input):
    """Whom a browser may write as, and for how long."""

    user: Name | None = Field(None, description="Your id of the signed-in customer.")
    conversation: Name | None = Field(None, description="Continues it, or starts it under this id.")
    agent: AgentName = None
    consent: bool | None = Field(None, description="The conversation may be recorded for tests.")
    data: Any = Field(None, description="JSON for the tools, as `ctx.data`. Claude never sees it.")
    personal: Personal = None
    seconds: int = Field(3600, ge=1, le=86_400)


class Notify(_Input):
    """An outside event."""

    data: Any = Field(description="JSON, which Claude reads as data.")
    message_id: Name | None = Field(None, description="A repeat gets the first result.")
    agent: AgentName = None


class Complete(_Input):
    """What became of a deferred call: a `result` or an `error`."""

    result: Any = Field(None, description="As the tool would have returned it.")
    error: Remark | None = Field(None, description="Says why nothing happened. Claude reads it.")
    agent: AgentName = None


# Bodies are checked strictly, and JSON holds these two as text.
_Time = Annotated[AwareDatetime, BeforeValidator(TypeAdapter(AwareDatetime).validate_strings)]
_Money = Annotated[Money, BeforeValidator(TypeAdapter(Money).validate_python)]


class Record(_Input):
    """A side effect that was made elsewhere or earlier."""

    tool: Name
    arguments: dict[str, Any] = {}
    user: Name | None = None
    by: Name | None = Field(None, description="Who made it. By default the token's name.")
    at: _Time | None = None
    pays: _Money | None = None
    charges: _Money | None = None
    data: Any = None
    id: Name | None = Field(None, description="Tells it from another with the same values.")
    agent: AgentName = None


class Filter(_Input):
    """Which approvals or handovers to list."""

    agent: Name | None = None
    user: Name | None = None
    conversation: Name | None = None
    limit: int = Field(100, ge=1, le=500)


class Approve(_Input):
    """A reviewer's yes."""

    arguments: dict[str, Any] | None = Field(None, description="All of them, in place of Claude's.")


class Deny(_Input):
    """A reviewer's no."""

    reason: Remark | None = Field(None, description="Claude reads it, and may pass it on.")


class Resolve(_Input):
    """What a reviewer found out about an unknown outcome."""

    happened: bool
    note: Remark | None = None


class HandBack(_Input):
    """Gives a conversation back to Claude."""

    agent: AgentName = None


class Pause(_Input):
    """What to pause, or to lift the pauses of. With neither it is everything."""

    tool: Name | None = None
    agent: Name | None = None
    reason: Remark | None = None


class TakeOver(_Input):
    """Gives a conversation to staff."""

    reason: Remark | None = Field(None, description="Claude reads it after the hand-back.")
    instead_of: Name | None = Field(None, description="The colleague who holds it, if one does.")
    agent: AgentName = None


class Say(_Input):
    """A message from staff to the customer."""

    text: str = Field(min_length=1)
    message_id: Name | None = Field(None, description="A repeat does nothing.")
    agent: AgentName = None


@dataclass(frozen=True)
class Conversation:
    """As its customer sees it."""

    id: str
    agent: str
    user: str | None
    status: RunEnding | None
    working: bool
    with_staff: bool
    error: str | None
    messages: list[Message]
    approvals: list[Approval]
    confirmations: list[Approval]
    receipts: list[Receipt]
    """One for each side effect, as it stands now, unless it is among the `confirmations`."""


@dataclass(frozen=True)
class Inbox:
    """A page of what waits for a reviewer."""

    approvals: list[InboxItem]
    has_more: bool


@dataclass(frozen=True)
class Handovers:
    """A page of the conversations that staff have."""

    handovers: list[Handover]
    has_more: bool


@dataclass(frozen=True)
class Stored:
    """It is in the journal, and there is no run to report on."""

    status: Literal["stored"]


@dataclass(frozen=True)
class Recorded:
    """It is in the ledger. `entered` is false for a repeat."""

    entered: bool


@dataclass(frozen=True)
class Health:
    """Whether the journals answer."""

    status: Literal["ok", "unavailable"]


@dataclass(frozen=True)
class Error:
    """What went wrong. Only a failure of the model has a `cause`, and a `notice` for the customer."""

    type: ProblemType
    message: str
    conversation: str | None
    cause: str | None = None
    notice: str | None = None


@dataclass(frozen=True)
class Failure:
    """The body of every error."""

    error: Error
