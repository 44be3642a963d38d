"""What went wrong, as a client is told: a status, a stable type and a sentence."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

from toolrail import errors
from toolrail.driver.shutdown import StoppedError

ProblemType = Literal[
    "invalid_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "too_slow",
    "conflict",
    "too_large",
    "too_many_runs",
    "setup",
    "internal",
    "model",
    "unavailable",
    "stopping",
]

STATUS: dict[ProblemType, int] = {
    "invalid_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_slow": 408,
    "conflict": 409,
    "too_large": 413,
    "too_many_runs": 429,
    "setup": 500,
    "internal": 500,
    "model": 502,
    "unavailable": 503,
    "stopping": 503,
}

_TYPES: dict[type[errors.ToolrailError], ProblemType] = {
    errors.AccessError: "forbidden",
    errors.NotFoundError: "not_found",
    errors.ConflictError: "conflict",
    errors.SetupError: "setup",
    StoppedError: "stopping",
    errors.ToolrailError: "unavailable",
}


class Problem(Exception):
    """An error as the API answers it."""

    def __init__(
        self,
        type: ProblemType,
        message: str,
        conversation: str | None = None,
        cause: str | None = None,
        notice: str | None = None,
    ) -> None:
        super().__init__(message)
        self.type, self.message, self.conversation, self.cause = type, message, conversation, cause
        self.notice, self.status = notice, STATUS[type]

    @property
    def body(self) -> dict[str, Any]:
        error = {"type": self.type, "message": self.message, "conversation": self.conversation}
        of_model = {"cause": self.cause, "notice": self.notice}
        return {"error": error | {name: value for name, value in of_model.items() if value}}

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        return {"Retry-After": "2"} if self.status in (429, 503) else {}


def problem_of(error: BaseException) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, errors.ModelError):
        return Problem("model", str(error), error.conversation, error.cause, error.notice)
    for kind, type in _TYPES.items():
        if isinstance(error, kind):
            return Problem(type, str(error), error.conversation)
    # Any other exception's text could hold personal data.
    return Problem("internal", "The service failed unexpectedly. Its log has the cause.")


@contextlib.contextmanager
def callers_input() -> Iterator[None]:
    """In here, a `SetupError` is about what the client sent, and not the operator's fault."""
    try:
        yield
    except errors.SetupError as error:
        raise Problem("invalid_request", str(error)) from None
