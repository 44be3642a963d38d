import contextlib
import signal

import pytest

from tests.processes.children import Child
from tests.processes.shop import Shop
from toolrail.testing import FakeClaude


@pytest.fixture
def open_shop(db, tmp_path):
    """Takes the model's script, and gives the shop and its FakeClaude, which must refuse no request."""
    fakes = []
    with contextlib.ExitStack() as servers:

        def open(script):
            fakes.append(FakeClaude(script, thinking=True))
            return Shop(db, servers.enter_context(fakes[-1].serve()), tmp_path), fakes[-1]

        yield open
    assert [reason for fake in fakes for _, reason in fake.refused] == []


@pytest.fixture
def spawn(db):
    """Starts a `Child`, and kills it after the test if need be."""
    running = []

    def start(work, *arguments):
        running[:] = [child for child in running if child.alive]
        running.append(Child(work, *arguments))
        return running[-1]

    yield start
    for child in running:
        child.send(signal.SIGKILL)
