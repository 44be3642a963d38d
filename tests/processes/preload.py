"""Imported once by the fork server, so that no child has to."""

import gc

import psycopg  # noqa: F401
import pytest  # noqa: F401
import sqlalchemy.dialects.postgresql.psycopg
import sqlalchemy.dialects.sqlite  # noqa: F401

from tests.processes import children, shop  # noqa: F401
from toolrail.testing import FakeClaude  # noqa: F401

gc.freeze()
