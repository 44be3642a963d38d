"""Makes outside text and errors fit for the journal, whether or not the agent redacts."""

import json
import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from toolrail.core.terminal_codes import without_escapes
from toolrail.core.vocabulary import Block
from toolrail.display import clean_text
from toolrail.logs import log
from toolrail.privacy import Redactor
from toolrail.privacy.answers import Line
from toolrail.privacy.cutting import redact_within
from toolrail.privacy.marks import Marked
from toolrail.privacy.placeholders import EXACT
from toolrail.privacy.spans import Span
from toolrail.privacy.stream import StreamFilter
from toolrail.privacy.vault import Vault

MAX_ERROR = 2_000
MAX_LOGGED = 50_000
# Pydantic keeps both ends of a long input, and no rule can recognise the halves of a value.
_SHORTENED_INPUT = re.compile(r"(?<=input_value=).{1,60}?\.\.\..{1,60}?(?=, input_type=)")

_UNFINISHED_PLACEHOLDER = re.compile(r"\[[A-Za-z0-9_]{0,41}\Z")


class OpenVault(Vault):
    """For `redact=False`. It hides nothing, but still restores what an earlier setting hid."""

    def __init__(self) -> None:
        super().__init__(Redactor(), salt="")

    def redact(self, value: Any, marked: Iterable[Marked] = ()) -> Any:
        return value

    def learn(self, personal: Mapping[str, Iterable[str]]) -> None:
        pass

    def from_staff(self, text: str) -> str:
        return str(self.reveal(text))

    def without_codes(self, messages: list[Block], before: Sequence[Line]) -> list[Block]:
        return messages

    def mask(self, value: Any) -> Any:
        return value

    def display(self, text: str) -> str:
        return EXACT.sub(
            lambda it: self._lost[it[0]].value if it[0] in self._lost else it[0], self.reveal(text)
        )

    def restore(self, value: Any, *, compact: bool = False) -> Any:
        for placeholder in EXACT.findall(json.dumps(value)) if self._lost else ():
            self._refuse_if_lost(placeholder)
        return self.reveal(value)

    def stream(self, show: Literal["display", "mask"]) -> StreamFilter:
        if show == "mask" or not (self._tags or self._lost):
            return _Unfiltered()
        # Claude may repeat a placeholder from an earlier setting, or from a child agent's answer.
        return StreamFilter(_placeholders_in, lambda text, spans, start, end: self.display(text[start:end]))


def _placeholders_in(text: str, start: int, growing: bool) -> tuple[list[Span], int]:
    """Finds no value, but holds back what may still become a placeholder."""
    unfinished = _UNFINISHED_PLACEHOLDER.search(text, start)
    return [], unfinished.start() if unfinished else len(text)


class _Unfiltered(StreamFilter):
    def __init__(self) -> None:
        pass

    def feed(self, delta: str) -> str:
        return delta

    def flush(self) -> str:
        return ""


def scrub(vault: Vault, text: object, marked: Iterable[Marked] = ()) -> str:
    """Text from outside, fit for the journal and for Claude."""
    return str(vault.redact(_cleaned(text), marked))


def scrub_within(vault: Vault, text: object, limit: int, marked: Iterable[Marked] = ()) -> str:
    """Like `scrub`, and cut to `limit` characters."""
    return redact_within(vault, _cleaned(text), limit, marked).text


def _cleaned(text: object) -> str:
    return _SHORTENED_INPUT.sub("...", without_escapes(clean_text(str(text))))


def scrub_arguments(vault: Vault, arguments: Any, marked: Iterable[Marked] = ()) -> Any:
    """A copy, as a tool may change what it is given."""
    return vault.redact(json.loads(json.dumps(arguments)), marked)


def describe(vault: Vault, error: BaseException) -> str:
    return scrub_within(vault, traceback.format_exception_only(error)[0].strip(), MAX_ERROR)


def log_failure(vault: Vault, what: str, error: BaseException) -> None:
    """As text, since `exc_info` would hand the unredacted exception to every handler."""
    text = scrub_within(vault.draft(), "".join(traceback.format_exception(error)), MAX_LOGGED)
    log.error("%s\n%s", what, text.rstrip())
