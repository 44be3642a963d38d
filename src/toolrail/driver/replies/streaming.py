"""Shows a reply to the listeners while it arrives."""

from toolrail import events
from toolrail.core.vocabulary import TOOL_NAME
from toolrail.driver.driver import Driver
from toolrail.privacy.stream import StreamFilter


class LiveReply:
    """Filters one reply's deltas on their way to the listeners."""

    def __init__(self, driver: Driver, *, hold_text: bool) -> None:
        self._held: list[str] | None = [] if hold_text else None
        self._vault, self._emit = driver.vault, driver.listeners.emit
        self._filter: StreamFilter | None = None
        self._showing: tuple[str, str] | None = None
        self._characters = 0
        self._shown = False
        self._in_a_line = False

    def feed(self, kind: str, text: str, tool: str | None) -> None:
        if kind == "restart":
            self.discard()
            kind = "text"
        # One value can run across text blocks, as citations split them anywhere.
        if kind == "block_end" and self._showing == ("text", ""):
            return
        showing = (kind, tool if tool and TOOL_NAME.fullmatch(tool) else "")
        if showing != self._showing:
            self.flush()
            if kind == "block_end":
                return
            self._showing = showing
            self._filter = self._vault.stream("mask" if kind == "arguments" else "display")
        assert self._filter is not None
        self._show(self._filter.feed(text))

    def flush(self) -> None:
        if self._filter:
            self._show(self._filter.flush())
        self._filter = self._showing = None

    def accept(self) -> None:
        """The reply stands, so what was held back is shown."""
        self.flush()
        held, self._held = self._held, None
        if held:
            self._say("".join(held))

    def end_line(self) -> None:
        """Keeps the text so far from running into what Claude says after a call."""
        if self._in_a_line:
            self._say("\n")

    def discard(self) -> None:
        if self._shown:
            self._emit(events.Discard(self._characters))
        if self._held:
            self._held.clear()
        self._filter = self._showing = None
        self._characters, self._shown, self._in_a_line = 0, False, False

    def _show(self, text: str) -> None:
        if not text or self._showing is None:
            return
        self._shown |= self._showing[0] != "text"
        match self._showing:
            case "text", _:
                self._say(text)
            case "thinking", _:
                self._emit(events.ThinkingDelta(text))
            case _, tool:
                self.end_line()
                self._emit(events.ArgumentsDelta(tool, text))

    def _say(self, text: str) -> None:
        self._in_a_line = not text[-1].isspace()
        if self._held is not None:
            self._held.append(text)
            return
        self._characters, self._shown = self._characters + len(text), True
        self._emit(events.TextDelta(text))
