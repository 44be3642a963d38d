"""`Deferred`: what a tool returns when its result will come later."""

from dataclasses import dataclass, field
from datetime import timedelta

from toolrail.options import SECONDS, TEXT


@dataclass(frozen=True)
class Deferred:
    """The work has started, and `agent.complete` will bring its result. Claude reads `note` meanwhile.

    Once `timeout` has passed without a result, a side effect is in doubt and a read has failed.
    """

    note: str = ""
    timeout: timedelta | float = field(default=timedelta(days=1), kw_only=True)

    def __post_init__(self) -> None:
        TEXT.check("Deferred: note", self.note)
        SECONDS.check("Deferred: timeout", self.seconds)

    @property
    def seconds(self) -> float:
        return self.timeout.total_seconds() if isinstance(self.timeout, timedelta) else self.timeout
