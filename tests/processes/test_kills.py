"""SIGKILL at any moment loses no result and repeats no write."""

import itertools
import random
import signal
import time
from collections import Counter

import pytest

from tests.processes import story
from tests.processes.children import at, die
from tests.processes.shop import wait_until

IN_TOOLS = [
    f"{tool} {moment}" for tool in ("lookup", "tag", "email", "refund") for moment in ("begins", "has acted")
]


def die_at(point, shop, name, part=story.send):
    at(point, die)
    return story.tell(shop, name, part)


def signal_at(point, fuse, shop, name, part):
    at(point, lambda: shop.signal(fuse))
    return story.tell(shop, name, part)


class Trial:
    """Kills children, then recovers in this process and checks every guarantee."""

    def __init__(self, shop, fake, agent, spawn):
        self.shop, self.fake, self.agent, self.spawn = shop, fake, agent, spawn
        self.tally = Counter()
        self._names = (f"story-{number}" for number in itertools.count())

    async def kill_at(self, point, recovery):
        """Gives the calls as they ended, or None if the story has no such point."""
        name = next(self._names)
        killed = self.spawn(die_at, point, self.shop, name).was_killed()
        self.tally["kills"] += killed
        calls = await self._recover(name, [recovery], [self._snapshot(name)], f"killed at {point!r}")
        return calls if killed else None

    async def kill_at_random(self, dice):
        """Up to four times in one story: the first telling, then those who try to recover it."""
        name, crashes, log = next(self._names), [], []
        for part in [story.send, *dice.choices(story.RECOVERIES, k=dice.randrange(4))]:
            # Timed from a commit, so that a slow machine does not bunch the kills at the start.
            point = f"after commit {dice.randint(1, 4 if crashes else story.COMMITS)}"
            delay, fuse = dice.uniform(0, 0.03), f"{name}-fuse-{len(crashes)}"
            child = self.spawn(signal_at, point, fuse, self.shop, name, part)
            wait_until(lambda: (self.shop.folder / fuse).exists() or not child.alive)  # noqa: B023
            time.sleep(delay)
            child.send(signal.SIGKILL)
            killed = child.was_killed()
            self.tally.update({"kills": killed, "kills in recovery": killed and bool(crashes)})
            crashes.append(self._snapshot(name))
            log.append(f"{part.__name__} killed {delay:.3f} s {point}")
        # Repeating the first message does not finish the run of a later one, which is left to the sweep.
        await self._recover(name, [dice.choice(story.RECOVERIES), story.sweep], crashes, ", ".join(log))

    def _snapshot(self, name):
        # A COMMIT that was already sent to PostgreSQL may land after its sender has died.
        with story.database_of(self.agent.journal).writing() as connection:
            table = story.tables.conversations
            connection.execute(table.select().where(table.c.id == name).with_for_update())
        return story.snapshot(self.shop, self.agent, name)

    async def _recover(self, name, recoveries, crashes, history):
        try:
            for recovery in recoveries:
                await recovery(self.agent, name)
            calls = story.check(self.shop, self.fake, self.agent, name, crashes)
        except Exception as error:
            error.add_note(f"{name}: {history}, recovered by {recoveries[0].__name__}")
            raise
        self.tally.update(["stories", *(f"{call.name} {call.outcome}" for call in calls)])
        return calls


@pytest.fixture
async def trial(open_shop, spawn):
    shop, fake = open_shop(story.model)
    async with shop.agent() as agent:
        trial = Trial(shop, fake, agent, spawn)
        yield trial
    print(dict(sorted(trial.tally.items())))


def outcomes(calls):
    return sorted(f"{call.name} {call.outcome}" for call in calls)


def test_left_alone_the_story_runs_each_call_once(trial):
    points = trial.spawn(story.tell, trial.shop, "calm").result()

    calls = story.check(trial.shop, trial.fake, trial.agent, "calm", [])
    assert outcomes(calls) == [
        *("email duplicate", "email ok", "lookup ok", "lookup ok", "refund duplicate", "refund ok", "tag ok")
    ]
    assert sorted((e["tool"], e["order"]) for e in trial.shop.effects("calm")) == sorted(story.CALLS)
    assert {*IN_TOOLS, f"after commit {story.COMMITS}"} <= set(points)


async def test_a_write_that_was_killed_is_unknown_and_never_run_again(trial):
    calls = await trial.kill_at("email has acted", story.sweep)

    assert outcomes(calls) == [
        *(
            "email blocked",
            "email unknown",
            "lookup ok",
            "lookup ok",
            "refund duplicate",
            "refund ok",
            "tag ok",
        )
    ]
    assert len(trial.shop.effects("story-0", "email")) == 1


async def test_an_approved_write_that_was_killed_is_not_run_by_approving_again(trial):
    calls = await trial.kill_at("refund has acted", story.send)

    assert "refund unknown" in outcomes(calls)
    assert len(trial.shop.effects("story-0", "refund")) == 1


async def test_an_idempotent_call_that_was_killed_runs_again_with_the_same_key(trial):
    calls = await trial.kill_at("tag has acted", story.write_again)

    (tag,) = (call for call in calls if call.name == "tag")
    assert (tag.outcome, tag.attempts) == ("ok", 2)
    assert [effect["key"] for effect in trial.shop.effects("story-0", "tag")] == [tag.id, tag.id]


async def test_a_kill_at_a_sample_of_commit_points_repeats_and_loses_nothing(trial):
    points = [
        f"{side} commit {number + 1}" for number in range(story.COMMITS) for side in ("before", "after")
    ]
    for point, recovery in zip(random.Random(1).sample(points, 6), itertools.cycle(story.RECOVERIES)):
        assert await trial.kill_at(point, recovery) is not None


async def test_a_few_random_kills_repeat_and_lose_nothing(trial):
    dice = random.Random(2)
    while trial.tally["kills"] < 6:
        await trial.kill_at_random(dice)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("recovery", story.RECOVERIES)
async def test_a_kill_at_every_point_repeats_and_loses_nothing(trial, recovery):
    for point in IN_TOOLS:
        assert await trial.kill_at(point, recovery) is not None
    for side in ("before", "after"):
        number = 1
        while await trial.kill_at(f"{side} commit {number}", recovery) is not None:
            number += 1
        assert number > story.COMMITS


@pytest.mark.long
@pytest.mark.timeout(3600)
async def test_a_thousand_random_kills_repeat_and_lose_nothing(trial):
    dice = random.Random(3)
    while trial.tally["kills"] < 1000:
        await trial.kill_at_random(dice)

    assert trial.tally["kills in recovery"] and trial.tally["email unknown"] and trial.tally["refund unknown"]
