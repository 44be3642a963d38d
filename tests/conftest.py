import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.agents", "tests.databases"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(20_000)  # at the default, collecting garbage is a seventh of the suite's time


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def no_real_api(request, monkeypatch):
    """A client that a test forgot to point somewhere reaches a closed loopback port, with no key."""
    if not request.node.get_closest_marker("live"):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "TOOLRAIL_DB", "TOOLRAIL_KEY"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def unavailable():
    """Call it with the reason why something a test needs is missing: a skip, but in CI a failure."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def corpus():
    """Reads a JSON Lines file of the public test data."""
    root = os.environ.get("TOOLRAIL_CORPUS")
    if not root:
        pytest.skip("TOOLRAIL_CORPUS does not name a folder with the public test data")

    def read(name):
        with (Path(root) / name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read
