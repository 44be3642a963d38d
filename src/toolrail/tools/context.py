"""What a tool knows about its call, apart from the arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _ignore(text: str) -> None:
    """Outside a run, nobody listens to progress."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Context:
    """Given to the parameter that is annotated with it. Claude neither sees nor sets it."""

    user: str | None = None
    conversation: str = ""
    idempotency_key: str = ""
    deps: Any = None
    progress: Callable[[str], None] = _ignore
