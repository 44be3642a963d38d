"""Sends a recording's messages, decisions and late results to today's agent, and compares the calls."""

from dataclasses import replace
from typing import Any, cast

from toolrail.agent import Agent
from toolrail.core import signoffs
from toolrail.core.limits import Limits
from toolrail.core.state import Call, State
from toolrail.errors import NonComplianceError, SetupError, ToolrailError
from toolrail.internals import catalogue_of, host, settings_of
from toolrail.journal.log.decisions import ReviewerDecision, UserDecision
from toolrail.privacy.vault import Vault
from toolrail.runtime.intake import ToolChoice
from toolrail.testing.fake import FakeClaude, Reply
from toolrail.testing.recordings.differences import Comparison, Difference
from toolrail.testing.recordings.export import recorded_calls
from toolrail.testing.recordings.format import RecordedCall, RecordedDecision, RecordedRun, Recording
from toolrail.testing.recordings.playback import NO_RESULT, Playback
from toolrail.testing.sandbox import sandboxed
from toolrail.tools import Tool

_CONVERSATION = "replay"
_NO_LIMIT = 10**6
_EXPIRED = "Nobody approved it in time."


async def replay(
    agent: Agent,
    recording: Recording,
    *,
    offline: bool = False,
    exact: bool = False,
    lift_limits: bool = False,
    recorded_guards: bool = False,
) -> list[Difference]:
    """How the agent's calls differ from the recorded ones. None of its tools runs.

    Args:
        offline: Play the model's side back too, so that no key is needed.
        exact: Also compare arguments that the model put in its own words.
        lift_limits: Ignore the limits on iterations, calls and repeats. Spending caps stay.
        recorded_guards: Veto what was vetoed then, in place of running the agent's guards.
    """
    tools = [_unhurried(tool, lift_limits) for tool in (await catalogue_of(agent)).routable]
    server_tools = [item for item in settings_of(agent).tools if isinstance(item, dict)]
    session = _Replay(recording, {tool.name: tool for tool in tools})
    settings: dict[str, Any] = {"tools": [*tools, *server_tools]}
    limits = settings_of(agent).limits
    if lift_limits:
        limits = replace(limits, iterations=_NO_LIMIT, calls_per_tool=_NO_LIMIT, identical_turns=_NO_LIMIT)
    if recorded_guards:
        settings["guards"] = [session.playback.guard]
    if offline:  # simulated usage says nothing about spending
        limits = replace(
            limits, tokens=Limits().tokens * _NO_LIMIT, usd=None, user_usd_per_day=None, usd_per_day=None
        )
        claude = FakeClaude(session.reply, record=False, check=False, summary="(A replay has no summary.)")
        settings |= {"client": claude.client(), "router": None}
    async with await sandboxed(agent, serve=session.playback.serve, limits=limits, **settings) as sandbox:
        try:
            return await session.run(sandbox, exact=exact)
        except ToolrailError as error:
            error.conversation = None  # it is gone with the sandbox
            raise


def _unhurried(tool: Tool, lift_limits: bool) -> Tool:
    """Hours pass in a second here, so rates would bite where they did not."""
    most = _NO_LIMIT if lift_limits else tool.max_calls
    return tool.replace(rate=f"{_NO_LIMIT}/second", attempts=1, max_calls=most)


def _reviewers(call: Call) -> list[str]:
    """As many as must still approve a call."""
    needs, names = call.approval.signoffs if call.approval else [], list[str]()
    for need in needs:
        for name in need["by"] or (f"replay {number}" for number in range(need["count"])):
            if name not in call.signed_by + names and signoffs.missing([need], call.signed_by + names):
                names.append(name)
    return names or ["replay"]


class _Replay:
    """Takes one recording's turns, and keeps what today's agent does in them."""

    _agent: Agent

    def __init__(self, recording: Recording, tools: dict[str, Tool]) -> None:
        self.playback = Playback(recording)
        self._recording, self._tools = recording, tools
        self._recorded = {call.id: call for _, call in recording.calls()}
        self._state = State()
        self._vault: Vault | None = None
        self._turn_of: dict[str, int] = {}
        self._failures: list[Difference] = []

    async def run(self, agent: Agent, *, exact: bool) -> list[Difference]:
        self._agent = agent
        for number, turn in enumerate(self._recording.turns, 1):
            self.playback.begin(number)
            await self._take(turn)
            for id in self._state.calls:
                self._turn_of.setdefault(id, number)

        today: dict[int, list[RecordedCall]] = {}
        for id, call in recorded_calls(self._state).items():
            call.arguments = self._revealed(self._state.calls[id].input)
            call.error = self._revealed(call.error)
            today.setdefault(self._turn_of[id], []).append(call)
        comparison = Comparison(self._recording, self._tools, exact=exact)
        found = list(self._failures)
        for number, turn in enumerate(self._recording.turns, 1):
            found += comparison.of_turn(number, turn, today.get(number, []))
        return sorted(found, key=lambda difference: difference.turn)

    async def _take(self, turn: RecordedRun) -> None:
        decided = [await self._decide(decision) for decision in turn.decisions]
        decided += [await self._complete(self._recorded[id]) for id in turn.completions]
        try:
            if turn.event and self._state.seq:
                result = await self._agent.notify(_CONVERSATION, turn.event.data)
            elif turn.message is not None and turn.replies:
                history = [] if self._state.seq else [e.model_dump() for e in self._recording.history]
                result = await self._agent.run(
                    turn.message,
                    user=self._recording.user,
                    conversation=_CONVERSATION,
                    data=self._recording.data,
                    history=history,
                    tool_choice=self._choice(turn),
                )
            elif any(decided):
                result = await self._agent.resume(_CONVERSATION)
            else:
                return
            if result.status in ("limit_reached", "refused", "truncated") and turn.status != result.status:
                self._fail(None, f"the run now ends as {result.status} ({result.reason})")
        except NonComplianceError as error:
            if turn.status is not None:
                self._fail(None, str(error))
        await self._read()

    async def _read(self) -> None:
        snapshot = await host(self._agent).snapshot(_CONVERSATION)
        self._state, self._vault = snapshot.state, snapshot.vault

    def _choice(self, turn: RecordedRun) -> ToolChoice:
        """A choice that today's tools cannot meet is dropped, and shows as a difference in the calls."""
        if turn.forced_tool:
            return self._tools.get(turn.forced_tool, "auto")
        return turn.tool_choice if self._tools else "auto"

    async def _decide(self, decision: RecordedDecision) -> bool:
        """False if no such call waits today."""
        recorded = self._recorded[decision.call]
        held = self._state.held.values()
        waiting = [
            call for call in held if call.tool == recorded.tool and decision.decision in call.stage.moves
        ]
        if not waiting:
            return False
        call: Call = min(waiting, key=lambda call: self._revealed(call.input) != recorded.arguments)
        try:
            await self._give(call, decision)
        except SetupError as error:
            self._fail(call.tool, f"the reviewer's decision on {call.tool} is now refused. {error}")
            return False
        del self._state.held[call.id]
        return True

    async def _complete(self, recorded: RecordedCall) -> bool:
        """Gives a deferred call its recorded result. False if no such call waits today."""
        keys = self.playback.keys_served(recorded.id)
        waiting = [
            it for it in self._state.held.values() if it.stage.waits_for == "result" and it.key in keys
        ]
        error = None if recorded.outcome == "ok" else recorded.error or NO_RESULT
        for call in waiting:
            try:
                await host(self._agent).complete(call.id, recorded.result, error)
            except SetupError as refusal:  # the tool's return type has changed
                self._fail(call.tool, str(refusal))
        return bool(waiting)

    async def _give(self, call: Call, given: RecordedDecision) -> None:
        """What expired is turned down, since a replay does not wait."""
        runtime, has_expired = host(self._agent), given.decision == "expired"
        if call.stage.waits_for == "confirmation":
            answer = cast(UserDecision, "declined" if has_expired else given.decision)
            await runtime.answer(call.id, answer, user=self._recording.user)
        else:
            verdict = cast(ReviewerDecision, "denied" if has_expired else given.decision)
            reason = _EXPIRED if has_expired else given.reason
            # Any one reviewer can deny or edit. A recording has no names, so those that a Signoff lists sign.
            is_plain_yes = verdict == "approved" and not given.arguments
            for name in _reviewers(call)[: None if is_plain_yes else 1]:
                await runtime.decide(call.id, verdict, by=name, reason=reason, arguments=given.arguments)

    async def reply(self, request: object) -> Reply:
        if all(tool.real_values for tool in self._tools.values()):
            return self.playback.reply(lambda call: call.arguments)
        # A tool that is barred from personal data can only tell by the placeholders.
        vault = (await host(self._agent).snapshot(_CONVERSATION)).vault
        barred = {name for name, tool in self._tools.items() if not tool.real_values}
        return self.playback.reply(lambda c: vault.mask(c.arguments) if c.tool in barred else c.arguments)

    def _revealed(self, value: Any) -> Any:
        return self._vault.reveal(value) if self._vault else value

    def _fail(self, tool: str | None, detail: str) -> None:
        self._failures.append(Difference(self.playback.turn, "failed", tool, detail))
