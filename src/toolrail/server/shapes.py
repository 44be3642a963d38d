"""The JSON that the API takes and gives, beside the records that the Python interface has too."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolrail.core.vocabulary import RunEnding
from toolrail.journal.decisions import MAX_REASON
from toolrail.options import MAX_NAME
from toolrail.records import Approval
from toolrail.runtime.intake import MAX_MESSAGE
from toolrail.server.inbox import InboxItem
from toolrail.server.problems import ProblemType
from toolrail.views.messages import Message

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Remark = Annotated[str, Field(max_length=MAX_REASON)]


class _Input(BaseModel):
    # A misspelt `message_id`, `arguments` or filter must not pass for one that was left out.
    model_config = ConfigDict(extra="forbid")


class Send(_Input):
    message: str = Field(min_length=1, max_length=MAX_MESSAGE)
    user: Name | None = Field(None, description="Your id of the signed-in customer.")
    conversation: Name | None = Field(None, description="Continues it, or starts it under this id.")
    message_id: Name | None = Field(None, description="A repeat joins the first run, or gets its result.")
    agent: Name | None = Field(None, description="Needed if several are served.")
    consent: bool | None = Field(None, description="The conversation may be recorded for tests.")
    stream: bool = Field(False, description="Answer with server-sent events.")


class Filter(_Input):
    agent: Name | None = None
    user: Name | None = None
    conversation: Name | None = None
    limit: int = Field(100, ge=1, le=500)


class Approve(_Input):
    arguments: dict[str, Any] | None = Field(None, description="All of them, in place of Claude's.")


class Deny(_Input):
    reason: Remark | None = Field(None, description="Claude reads it, and may pass it on.")


class Resolve(_Input):
    happened: bool
    note: Remark | None = None


@dataclass(frozen=True)
class Conversation:
    """As its customer sees it."""

    id: str
    agent: str
    user: str | None
    status: RunEnding | None
    working: bool
    error: str | None
    messages: list[Message]
    approvals: list[Approval]


@dataclass(frozen=True)
class Inbox:
    approvals: list[InboxItem]
    has_more: bool


@dataclass(frozen=True)
class Health:
    status: Literal["ok", "unavailable"]


@dataclass(frozen=True)
class Error:
    type: ProblemType
    message: str
    conversation: str | None


@dataclass(frozen=True)
class Failure:
    error: Error
