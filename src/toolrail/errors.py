"""Every exception that toolrail raises or listens for, named by whose fault it is."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.core.vocabulary import Cause


class ToolError(Exception):
    """Raised by a tool or a guard: nothing happened, and Claude may read this text."""


class TransientError(ToolError):
    """Raised by a tool: nothing happened, and the same call may work in a moment."""


class UncertainError(ToolError):
    """A stranger's server has reported a failure. That may have come after it acted."""


class ToolrailError(Exception):
    """A fault of set-up, storage or the API. The conversation can go on once it is mended."""

    conversation: str | None = None
    """The conversation that it happened in, if any."""


class SetupError(ToolrailError):
    """An agent, a tool or an argument cannot work as it was given."""


class ModelError(ToolrailError):
    """The API failed or refused a request."""

    def __init__(self, *args: object, cause: "Cause | None" = None) -> None:
        super().__init__(*args)
        self.cause = cause
        """What went wrong, as a word for programs."""
        self.notice: str | None = None
        """What to tell the customer, with the side effects of the run that it stopped."""


class NonComplianceError(ModelError):
    """Claude kept ignoring `tool_choice`, or kept answering outside the `output` type."""

    def __init__(self, *args: object, cause: "Cause | None" = "compliance") -> None:
        super().__init__(*args, cause=cause)


class JournalError(ToolrailError):
    """The journal cannot be opened, read or written. No side effect starts while that lasts."""


class NotFoundError(ToolrailError):
    """No conversation, approval or call has that id."""


class AccessError(ToolrailError):
    """The conversation belongs to another user or agent, or has been erased."""


class ConflictError(ToolrailError):
    """Someone has already decided otherwise."""


@contextlib.contextmanager
def in_conversation(conversation: str) -> Iterator[None]:
    """Names the conversation in each of our errors that passes through."""
    try:
        yield
    except ToolrailError as error:
        error.conversation = conversation
        raise


def missing_extra(extra: str, feature: str) -> SetupError:
    return SetupError(
        f"{feature} needs the '{extra}' extra. Install toolrail again with it, "
        f"for example from a clone: pip install '.[{extra}]'"
    )
