from functools import partial

import pytest

from tests.rules.desk import Desk


@pytest.fixture
def desk(scripted):
    return partial(Desk, scripted)
