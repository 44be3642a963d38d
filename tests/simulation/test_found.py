"""Stories that once broke a promise, as they were shrunk."""

import pytest

from tests.simulation import stories
from tests.simulation.operations.customers import send
from tests.simulation.operations.reviewers import approve
from tests.simulation.operations.staff import take_over
from tests.simulation.operations.troubles import api_outage

FOUND = {
    "two calls of one tool in a turn raced": [send(asks=["lock on + lock off"], then=0.55), send()],
    "a notice with no reply let its call be made again": [
        send(asks=["refund B 200"]),
        api_outage(),
        approve(),
        send(habit="repeats"),
    ],
    "a child did its task again": [send(asks=["billing wire A", "billing wire B", "billing wire A"])],
    "a retry was sent after staff had taken over": [api_outage(), send(then=0.3), take_over()],
    "an offence from the time with staff got hello refused": [send(), take_over(), send(adds="an offence")],
}


@pytest.mark.parametrize("name", FOUND)
def test_the_story_keeps_every_promise(name, sqlite_db):
    assert stories.play(FOUND[name], sqlite_db).violations == []
