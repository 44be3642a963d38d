import logging

import pytest


@pytest.fixture(autouse=True)
def quiet():
    """Stories are full of faults, and writing out each one's traceback would be much of their cost."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)
