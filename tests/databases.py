"""The `db` fixture: every test that takes it runs on SQLite and on PostgreSQL."""

import os
import uuid

import pytest
import sqlalchemy as sa


@pytest.fixture(scope="session")
def postgres_server(unavailable):
    url = os.environ.get("TOOLRAIL_TEST_POSTGRES")
    if not url:
        unavailable("TOOLRAIL_TEST_POSTGRES does not name a PostgreSQL server")
    engine = sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT"
    )
    yield engine
    engine.dispose()


@pytest.fixture
def postgres_db(postgres_server):
    """The URL of a database of this test's own."""
    name = f"test_{uuid.uuid4().hex}"
    with postgres_server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    yield postgres_server.url.set(drivername="postgresql", database=name).render_as_string(
        hide_password=False
    )
    with postgres_server.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def sqlite_db(tmp_path):
    return str(tmp_path / "journal.db")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(f"{request.param}_db")
