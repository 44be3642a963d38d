"""Plays a recording's tool results, quotes, vetoes and replies back to a running agent."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from toolrail.config.settings import ProposedCall
from toolrail.core import lifecycle
from toolrail.display import call_in_words
from toolrail.errors import ToolError, TransientError
from toolrail.money import Quote
from toolrail.testing.fake import Call, Reply
from toolrail.testing.recordings.format import RecordedCall, RecordedReply, Recording
from toolrail.testing.sandbox import Mock
from toolrail.tools import Context, Tool, to_json
from toolrail.tools.deferred import Deferred

NO_RESULT = "The recording holds no result for this call."
THE_END = "(The recording has no more replies.)"

_STARTED = (*lifecycle.outcomes(lambda stage: stage.tried), "rate_limited", "cancelled")


class Playback:
    """Plays a recording's replies and results back."""

    def __init__(self, recording: Recording) -> None:
        self.turn = 0
        self._recording = recording
        self._edits = {d.call: d.arguments for turn in recording.turns for d in turn.decisions if d.arguments}
        self._served: dict[str, RecordedCall | None] = {}
        self._quoted_as: dict[str, RecordedCall | None] = {}
        self._replies: deque[RecordedReply] = deque()
        self._tools: dict[str, Tool] = {}

    def begin(self, turn: int) -> None:
        self.turn = turn
        self._replies = deque(self._recording.turns[turn - 1].replies)

    def serve(self, tool: Tool) -> Mock:
        self._tools[tool.name] = tool

        async def answer(ctx: Context, arguments: dict[str, Any]) -> Any:
            if ctx.idempotency_key not in self._served:  # else it is a retry
                self._served[ctx.idempotency_key] = self._closest(tool, arguments)
            call = self._served[ctx.idempotency_key]
            return Deferred("It has started.") if call and call.deferred else _ending(call)

        async def quote(ctx: Context, arguments: dict[str, Any]) -> Quote | None:
            call = self._quoted(ctx, tool, arguments)
            if call and (recorded := self._recording.quote_of(call, self.turn)):
                return recorded.as_quote()
            if call and call.outcome == "vetoed":
                raise ToolError(call.error)
            return Quote(call_in_words(tool.name, to_json(arguments)))

        async def receipt(ctx: Context, arguments: dict[str, Any], result: object) -> Quote | None:
            call = self._served.get(ctx.idempotency_key)
            return (
                call.receipt.as_quote() if call and call.receipt else ctx.quote or await quote(ctx, arguments)
            )

        has_receipts = any(it.receipt for _, it in self._recording.calls() if it.tool == tool.name)
        return Mock(answer, quote, receipt if has_receipts and tool.effect != "read" else None)

    def keys_served(self, call: int) -> list[str]:
        """The idempotency keys of today's calls that stand for a recorded one."""
        return [key for key, served in self._served.items() if served and served.id == call]

    async def guard(self, ctx: Context, proposed: ProposedCall) -> None:
        """Vetoes what was vetoed then. A gated call met its veto after the approval."""
        for turn, call in self._recording.calls():
            due = turn < self.turn if call.waited else turn == self.turn
            vetoed = due and call.outcome == "vetoed" and call.tool == proposed.name
            if vetoed and self._has_arguments(self._tools[call.tool], call, proposed.arguments):
                raise ToolError(call.error)

    def reply(self, as_seen: Callable[[RecordedCall], Any]) -> Reply:
        """`as_seen` gives a call's arguments as the model would write them."""
        reply = self._replies.popleft() if self._replies else RecordedReply()
        calls = [
            Call(call.tool, as_seen(call)) if isinstance(call.arguments, dict) else Call(call.tool, raw="{")
            for call in reply.calls
        ]
        blocks: list[str | Call] = [reply.text] if reply.text.strip() else []
        return Reply([*blocks, *calls] or THE_END)

    def _closest(self, tool: Tool, arguments: Mapping[str, Any]) -> RecordedCall | None:
        """A call with these arguments, or else an unused one of this turn, so that the run can go on."""
        used = {call.id for call in self._served.values() if call}
        ranked = []
        for turn, call in self._recording.calls():
            if call.tool == tool.name and call.outcome in _STARTED:
                same = self._has_arguments(tool, call, arguments)
                due = turn < self.turn if call.waited else turn == self.turn
                fresh = call.id not in used
                if same or (due and fresh):
                    rank = (not same, not (due and fresh), turn > self.turn, abs(turn - self.turn))
                    ranked.append((rank, call))
        return min(ranked, key=lambda pair: pair[0])[1] if ranked else None

    def _quoted(self, ctx: Context, tool: Tool, arguments: Mapping[str, Any]) -> RecordedCall | None:
        """The recorded call whose quotes are given to one of today's, at each of its steps."""
        if ctx.idempotency_key not in self._quoted_as:
            used = {call.id for call in self._quoted_as.values() if call}
            ranked = []
            for turn, call in self._recording.calls():
                if call.tool == tool.name and (call.quote or call.outcome == "vetoed"):
                    same = self._has_arguments(tool, call, arguments, edited=False)
                    if same or turn == self.turn:
                        ranked.append(((not same, abs(turn - self.turn), call.id in used), call))
            self._quoted_as[ctx.idempotency_key] = (
                min(ranked, key=lambda pair: pair[0])[1] if ranked else None
            )
        return self._quoted_as[ctx.idempotency_key]

    def _has_arguments(
        self, tool: Tool, call: RecordedCall, arguments: Mapping[str, Any], *, edited: bool = True
    ) -> bool:
        then = self._edits.get(call.id, call.arguments) if edited else call.arguments
        try:
            return tool.validate(then).values == arguments
        except Exception:  # also from the user's validators
            return False


def _ending(call: RecordedCall | None) -> Any:
    """Makes the guarded path come to the recorded outcome."""
    if call is None:
        raise ToolError(NO_RESULT)
    match call.outcome:
        case "ok":
            return call.result
        case "invalid_result":
            return object()  # the journal does not keep the value, and this one breaks any contract
        case "unknown":
            raise RuntimeError("The recorded call had an unknown outcome.")
        case "unavailable" | "timeout":
            raise TransientError
        case _:
            raise ToolError(call.error or NO_RESULT)
