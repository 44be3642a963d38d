"""Filters text that arrives in pieces, with the same output as for the whole."""

from collections.abc import Callable

from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.spans import Span

OWN_REACH = 100  # characters held back, and kept as context, for the application's patterns and detectors
_LONG = 1000


class StreamFilter:
    """One block of text. `feed` returns what is safe to show so far, and `flush` the rest."""

    def __init__(
        self,
        scan: Callable[[str, int, bool], tuple[list[Span], int]],
        render: Callable[[str, list[Span], int, int], str],
    ) -> None:
        self._scan, self._render = scan, render
        self._reset()

    def _reset(self) -> None:
        self._shown = ""  # the end of what has gone out, as context for what follows
        self._held: list[str] = []
        self._wait = 0

    def feed(self, delta: str) -> str:
        self._held.append(delta)
        self._wait -= len(delta)
        if self._wait > 0:
            return ""
        text, start = self._shown + "".join(self._held), len(self._shown)
        spans, cut = self._scan(text, start, True)
        for span in sorted(spans, key=lambda span: -span.start):
            if span.start < cut < span.end:
                cut = span.start
        self._shown, self._held = _context(text[:cut]), [text[cut:]]
        # A match that never ends would otherwise be read again for every delta.
        self._wait = held // 2 if (held := len(text) - cut) > _LONG else 0
        return self._render(text, [span for span in spans if span.end <= cut], start, cut)

    def flush(self) -> str:
        text, start = self._shown + "".join(self._held), len(self._shown)
        self._reset()
        return self._render(text, self._scan(text, start, False)[0], start, len(text))


def _context(text: str) -> str:
    """The end of `text`, not cut inside an escape."""
    if len(text) <= OWN_REACH:
        return text
    view = Unescaped(text)
    return text[view.to_raw(max(len(view.text) - OWN_REACH, 0)) :]
