import logging
import warnings

import pytest


@pytest.fixture(autouse=True)
def quiet():
    """Stories are full of faults, and writing out each one's traceback would be much of their cost."""
    logging.disable()
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # as in a process that is killed
    yield
    logging.disable(logging.NOTSET)
