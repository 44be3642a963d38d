"""Fuzzes one tool: valid arguments, then odd changes to those that got furthest, then shrinking."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from toolrail.journal.log.conversations import Sender
from toolrail.testing.cases import Case
from toolrail.testing.fuzz import edits
from toolrail.testing.fuzz.known import known_values
from toolrail.testing.fuzz.probe import Probe, ProbeFailure, probe
from toolrail.testing.fuzz.report import Coverage, Crash
from toolrail.testing.sandbox import Sandbox
from toolrail.tools import Tool
from toolrail.tools.schemas import Place, normalised

CHANGES_PER_EXAMPLE = 5
MAX_CRASHES = 5
MAX_SHRINKS = 300


class Campaign:
    """The inputs that one tool has been sent, and the faults that they met."""

    def __init__(self, sandbox: Sandbox, tool: Tool, sender: Sender) -> None:
        self._sandbox, self._tool, self._sender = sandbox, tool, sender
        self._root = Place.root(normalised(tool.input_schema))
        self._trials: dict[str, Probe] = {}
        self._failures: dict[object, tuple[Any, ProbeFailure]] = {}

    async def explore(self, examples: int, seed: int, cases: Sequence[Case]) -> list[Crash]:
        from toolrail.testing.fuzz.strategies import generate

        drawn = await asyncio.to_thread(generate, self._tool.input_schema, examples, seed)
        # Chance may leave an optional field out of all those, and then it would never be changed.
        complete = await asyncio.to_thread(generate, self._tool.input_schema, 1, seed, complete=True)
        known = known_values(self._tool, cases)
        plain = (_with_each_known(arguments, known) for arguments in [*(drawn[:1] or [{}]), *complete])
        mixed = chain(*plain, _with_some_known([*drawn, *complete], known, random.Random(seed)))
        await self._send([*self._tool.input_examples, *mixed])
        await self._send(islice(self._changed(), examples * CHANGES_PER_EXAMPLE))
        return [self._crash(*await self._shrunk(*found)) for found in self._failures.values()]

    async def repeat(self, arguments: Any) -> list[Crash]:
        await self._send([arguments])
        return [self._crash(*found) for found in self._failures.values()]

    def coverage(self) -> Coverage:
        trials = self._trials.values()
        return Coverage(
            tool=self._tool.name,
            intercepted=self._tool.name in self._sandbox.stand_ins,
            inputs=len(trials),
            admitted=sum(trial.started for trial in trials),
            outcomes=dict(Counter("crashed" if t.failure else t.outcome for t in trials).most_common()),
        )

    async def _send(self, inputs: Iterable[Any]) -> None:
        for arguments in inputs:
            # Each further timeout would cost its full time, and leave another thread hanging.
            hung = any(failure.stage == "timeout" for _, failure in self._failures.values())
            if hung or len(self._failures) >= MAX_CRASHES:
                return
            if (key := json.dumps(arguments)) not in self._trials:
                trial = self._trials[key] = await probe(
                    self._sandbox, self._tool.name, arguments, self._sender
                )
                if trial.failure:
                    self._failures.setdefault(trial.failure.identity, (arguments, trial.failure))

    def _changed(self) -> Iterator[Any]:
        """Changes each field in the input that got furthest with it, so that no other field is in the way."""
        rows: dict[object, list[Any]] = {}
        for trial in sorted(self._trials.values(), key=lambda t: (t.outcome != "ok", not t.started)):
            for path, value in edits.parts(trial.arguments):
                if (key := (place := self._root.at(path), type(value))) not in rows:
                    odd = (new for new in edits.odd(value, place) if path or isinstance(new, dict))
                    rows[key] = [edits.replaced(trial.arguments, path, new) for new in odd]
        # In turns, so that every field has had its likeliest changes when the budget ends.
        return (changed for turn in zip_longest(*rows.values()) for changed in turn if changed is not None)

    async def _shrunk(self, arguments: Any, failure: ProbeFailure) -> tuple[Any, ProbeFailure]:
        tried: set[str] = set()
        candidates = edits.simpler(arguments, self._root) if failure.stage != "timeout" else iter(())
        while len(tried) < MAX_SHRINKS and (candidate := next(candidates, None)) is not None:
            if (key := json.dumps(candidate)) not in tried:
                tried.add(key)
                found = (await probe(self._sandbox, self._tool.name, candidate, self._sender)).failure
                if found and found.identity == failure.identity:
                    arguments, failure = candidate, found
                    candidates = edits.simpler(arguments, self._root)
                elif found and found.stage == "timeout":
                    break
        return arguments, failure

    def _crash(self, arguments: Any, failure: ProbeFailure) -> Crash:
        return Crash(
            tool=self._tool.name,
            arguments=arguments,
            user=self._sender.user,
            data=self._sender.data,
            **failure._asdict(),
        )


def _with_each_known(arguments: Any, known: dict[str, list[Any]]) -> Iterator[Any]:
    for index in range(max(map(len, known.values()), default=1)):
        yield arguments | {key: values[index % len(values)] for key, values in known.items()}


def _with_some_known(drawn: list[Any], known: dict[str, list[Any]], chance: random.Random) -> Iterator[Any]:
    for arguments in drawn:
        chosen = [key for key in known if key in arguments and chance.random() < 0.6]
        yield arguments | {key: chance.choice(known[key]) for key in chosen}
