"""What a recording holds. This file is the stored format.

A field is never renamed or removed. Unknown fields are refused, so adding one raises `VERSION`.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from toolrail.core.vocabulary import Decision, Outcome, Status
from toolrail.money import Money, Quote, from_stored

VERSION = 3
MARKER = "toolrail_recording"
AGREES = ("approved", "confirmed")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Words = Annotated[str, AfterValidator(_not_blank)]
Amount = Annotated[str, AfterValidator(lambda text: str(Money.parse(text)))]
ToolName = Annotated[str, StringConstraints(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class RecordedQuote(_Part):
    """What a tool's `quote` or `receipt` gave."""

    text: Words
    pays: Amount | None = None
    charges: Amount | None = None

    def as_quote(self) -> Quote | None:
        return from_stored(self.model_dump())


class RecordedCall(_Part):
    """A call, and what came of it."""

    id: int
    tool: ToolName
    arguments: Any
    """As the model wrote them; None if that was not JSON."""
    gated: bool = False
    """It waited for a reviewer's approval."""
    asked_user: bool = False
    """It waited for the user's confirmation."""
    deferred: bool = False
    """Its result came later, in the turn that has it among its `completions`."""
    outcome: Outcome
    result: Any = None
    partial: bool = False
    """The result was cut, or held an image or a document."""
    error: str | None = None
    quote: RecordedQuote | None = None
    """The first. Later ones are in the decisions about the call."""
    receipt: RecordedQuote | None = None

    @property
    def waited(self) -> bool:
        """Whether it could only run in a later turn."""
        return self.gated or self.asked_user


class RecordedReply(_Part):
    """One reply of the model's."""

    text: str = ""
    calls: list[RecordedCall] = Field(default_factory=list)


class RecordedDecision(_Part):
    """A person's word on a call."""

    call: int
    decision: Decision
    arguments: dict[str, Any] | None = None
    reason: str | None = None
    quote: RecordedQuote | None = None
    """The one that was made after it."""


class OutsideEvent(_Part):
    """What the application passed to `notify`."""

    data: Any


class Earlier(_Part):
    """A message from before the conversation began."""

    role: Literal["user", "assistant"]
    content: Words


class RecordedRun(_Part):
    """One run: what people decided and said, then the model's replies."""

    decisions: list[RecordedDecision] = Field(default_factory=list)
    completions: list[int] = Field(default_factory=list)
    """The deferred calls whose results came."""
    event: OutsideEvent | None = None
    message: Words | None = None
    tool_choice: Literal["auto", "any", "none"] = "auto"
    forced_tool: ToolName | None = None
    replies: list[RecordedReply] = Field(default_factory=list)
    status: Status | None = None
    """None if the recording stops before the run does."""

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for reply in self.replies for call in reply.calls]

    @model_validator(mode="after")
    def _has_a_cause(self) -> Self:
        if self.message is None and not (self.decisions or self.completions or self.event):
            raise ValueError("a turn needs a `message` or `decisions`, `completions` or an `event`")
        if not all(reply.calls for reply in self.replies[:-1]):
            raise ValueError("only a turn's last reply can be without calls")
        return self


class Recording(_Part):
    """A conversation with stand-ins for its personal data."""

    agent: str | None = None
    user: Words | None = None
    data: Any = None
    history: list[Earlier] = Field(default_factory=list)
    turns: Annotated[list[RecordedRun], Field(min_length=1)]

    def calls(self) -> Iterator[tuple[int, RecordedCall]]:
        """Each call with the number of its turn."""
        return ((number, call) for number, turn in enumerate(self.turns, 1) for call in turn.calls)

    def quote_of(self, call: RecordedCall, turn: int | None = None) -> RecordedQuote | None:
        """The last one that was asked for by the end of a turn. None if the tool gave none."""
        agreed = (it for run in self.turns[:turn] for it in run.decisions if it.decision in AGREES)
        return [call.quote, *(it.quote for it in agreed if it.call == call.id)][-1]

    @model_validator(mode="after")
    def _ids_fit(self) -> Self:
        seen: set[int] = set()
        for turn in self.turns:
            for decision in turn.decisions:
                if decision.call not in seen:
                    raise ValueError(f"a decision is about call {decision.call}, which no earlier turn has")
            if strangers := set(turn.completions) - seen:
                raise ValueError(f"a completion is for call {min(strangers)}, which no earlier turn has")
            for call in turn.calls:
                if call.id in seen:
                    raise ValueError(f"two calls have the id {call.id}")
                seen.add(call.id)
        return self
