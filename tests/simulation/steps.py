"""A story is a list of steps. It is drawn from a seed, and prints as the Python that makes it."""

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

OPERATIONS = {}
PAUSES = [None] * 6 + [0, 0.003, 0.3, 0.55, 1, 4]
"""The values of `then`: how long the next step waits for this one. None is until it has finished."""


@dataclass(frozen=True)
class Operation:
    """Something that can happen in a story. Calling it gives a step."""

    act: Callable
    weight: float
    choices: dict[str, Any]
    """For each argument, a list to draw from, or a function of the random generator."""

    def __call__(self, then=None, **arguments):
        return Step(self, arguments, then)

    def draw(self, chance):
        drawn = {
            name: choice(chance) if callable(choice) else chance.choice(choice)
            for name, choice in self.choices.items()
        }
        parameters = inspect.signature(self.act).parameters
        unusual = {name: value for name, value in drawn.items() if value != parameters[name].default}
        return Step(self, unusual, chance.choice(PAUSES))


def operation(weight, **choices):
    """Registers `act(world, ...)`, which may return a task. Its defaults are its simplest form."""

    def register(act):
        OPERATIONS[act.__name__] = Operation(act, weight, choices)
        return OPERATIONS[act.__name__]

    return register


@dataclass(frozen=True)
class Step:
    """An operation with its arguments. It is valid anywhere, so any part of a story is a story."""

    operation: Operation
    arguments: dict[str, Any]
    then: float | None = None

    def simpler(self):
        """The steps that differ from this one by one thing less."""
        if self.then is not None:
            yield replace(self, then=None)
        for name, value in self.arguments.items():
            yield replace(self, arguments={key: it for key, it in self.arguments.items() if key != name})
            if isinstance(value, dict) and len(value) > 1:
                for key, entry in value.items():
                    yield replace(self, arguments={**self.arguments, name: {key: entry}})
            if isinstance(value, list | tuple) and len(value) > 1:
                for index in range(len(value)):
                    yield replace(self, arguments={**self.arguments, name: without(value, index)})

    def __repr__(self):
        shown = self.arguments if self.then is None else {**self.arguments, "then": self.then}
        return f"{self.operation.act.__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


def without(items, index, count=1):
    return items[:index] + items[index + count :]


class Chance(random.Random):
    """A story's random generator. Each story has favourites, so that its steps meet each other."""

    def __init__(self, seed):
        super().__init__(seed)
        self._favourites = {}
        count = self.choice([0, 0, 0, 1, 2, 2, 3])
        self.priced = tuple(self.sample(["repay", "goodwill"], 2)[:count] + ["upgrade"] * (count == 3))
        """The priced tools that the story has, and is mostly about."""

    def favourite(self, options, count):
        """One of `options`, of which this story uses at most `count`."""
        key = tuple(options)
        if key not in self._favourites:
            self._favourites[key] = self.sample(options, self.randint(1, count))
        return self.choice(self._favourites[key])
