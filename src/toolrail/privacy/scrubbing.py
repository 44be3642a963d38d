"""Makes outside text and errors fit for the journal, whether or not the agent redacts."""

import json
import traceback
from collections.abc import Iterable
from typing import Any, Literal

from toolrail.display import clean_text
from toolrail.logs import log
from toolrail.privacy import Redactor
from toolrail.privacy.marks import Marked
from toolrail.privacy.restoring import restored as restored
from toolrail.privacy.stream import StreamFilter
from toolrail.privacy.vault import Vault

MAX_ERROR = 2_000


class OpenVault(Vault):
    """For `redact=False`. It hides nothing, but still restores what an earlier setting hid."""

    def __init__(self) -> None:
        super().__init__(Redactor(), salt="")

    def redact(self, value: Any, marked: Iterable[Marked] = ()) -> Any:
        return value

    def mask(self, value: Any) -> Any:
        return value

    def display(self, text: str) -> str:
        return str(self.reveal(text))

    def restore(self, value: Any, *, compact: bool = False) -> Any:
        return self.reveal(value)

    def stream(self, show: Literal["display", "mask"]) -> StreamFilter:
        return _Unfiltered()


class _Unfiltered(StreamFilter):
    def __init__(self) -> None:
        pass

    def feed(self, delta: str) -> str:
        return delta

    def flush(self) -> str:
        return ""


def scrub(vault: Vault, text: object, marked: Iterable[Marked] = ()) -> str:
    """Text from outside, fit for the journal and for Claude."""
    return str(vault.redact(clean_text(str(text)), marked))


def scrub_arguments(vault: Vault, arguments: Any, marked: Iterable[Marked] = ()) -> Any:
    """A copy, as a tool may change what it is given."""
    return vault.redact(json.loads(json.dumps(arguments)), marked)


def describe(vault: Vault, error: BaseException) -> str:
    return scrub(vault, traceback.format_exception_only(error)[0].strip())[:MAX_ERROR]


def log_failure(vault: Vault, what: str, error: BaseException) -> None:
    """As text, since `exc_info` would hand the unredacted exception to every handler."""
    log.error("%s\n%s", what, vault.mask(clean_text("".join(traceback.format_exception(error)))).rstrip())
