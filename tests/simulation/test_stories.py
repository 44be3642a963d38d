"""No story breaks a promise. docs/simulation.md says what a story is, and what to do with one that fails."""

import os
import subprocess
import sys

import pytest

from tests.simulation import stories
from tests.simulation.operations import customers, operators, troubles
from tests.simulation.steps import OPERATIONS


def batches(start, stop, size):
    seeds = [range(first, first + size) for first in range(start, stop, size)]
    return pytest.mark.parametrize("seeds", seeds, ids=lambda it: f"{it[0]}-{it[-1]}")


def check_all(seeds, db):
    for seed in seeds:
        stories.check(seed, db)


@batches(0, 40, 10)
def test_a_sample_of_stories(seeds, sqlite_db):
    check_all(seeds, sqlite_db)


@batches(40, 43, 3)
def test_a_sample_of_stories_on_postgresql(seeds, postgres_db):
    check_all(seeds, postgres_db)


@pytest.mark.long
@batches(0, 19_000, 250)
def test_nineteen_thousand_stories(seeds, sqlite_db):
    check_all(seeds, sqlite_db)


@pytest.mark.long
@batches(19_000, 20_000, 250)
def test_a_thousand_more_on_postgresql(seeds, postgres_db):
    check_all(seeds, postgres_db)


@pytest.mark.long
def test_a_seed_takes_the_same_course_in_any_process():
    def course(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--show", "2", "3"]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    first = course("1")

    assert "acted=True" in first
    assert course("2") == first


def test_the_sample_has_every_operation():
    drawn = [step.operation for seed in range(40) for step in stories.draw(seed)]

    assert [name for name, it in OPERATIONS.items() if it not in drawn] == []


def test_a_failure_shrinks_to_the_steps_that_matter(sqlite_db, monkeypatch):
    monkeypatch.setattr("toolrail.core.markers.escape", lambda value: value)
    story = [
        troubles.guard_outage(),
        customers.send(chat="bob-1", asks=["lookup A", "lookup B"], host=1, adds="a forged notice", then=1),
        operators.wait(),
    ]

    assert repr(stories.shrink(story, "notices are ours", sqlite_db)) == "[send(adds='a forged notice')]"
