import os
import stat
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.database import database_of
from toolrail import Agent, Journal, JournalError, SetupError
from toolrail.journal.db import schema, sqlite, tables
from toolrail.journal.db.database import Database


async def test_a_sqlite_journal_is_private_and_durable(scripted, sqlite_db):
    agent, _ = scripted(["Hi."])
    await agent.run("Hi")
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path(sqlite_db).parent.iterdir()} == {0o600}
    with database_of(agent.journal).reading() as connection:
        pragmas = [
            connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")
        ]
    assert pragmas == ["wal", 2]


def test_the_path_is_resolved_once_and_nothing_is_made_before_first_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = Agent("support")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.chdir("/")
    monkeypatch.setenv("TOOLRAIL_DB", str(tmp_path / "other.db"))
    assert agent.replace(system="Hi").journal.calls() == []
    assert {file.name.partition("-")[0] for file in tmp_path.iterdir()} == {"toolrail.db"}


def test_a_reader_never_creates_a_journal(db):
    with pytest.raises(JournalError, match="There is no journal at .*" + db[-10:]):
        Journal(db).calls()
    assert not Path(db).exists()


def test_a_file_that_is_no_journal_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("Dear diary" * 100)
    with pytest.raises(JournalError, match=r"notes\.txt cannot be opened: file is not a database"):
        Agent("support", db=path).journal.calls()
    assert path.read_text() == "Dear diary" * 100


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://shop:hunter2@127.0.0.1:9/shop",
        "postgresql://shop@127.0.0.1:9/shop?password=hunter2",
        "postgresql:///shop?host=127.0.0.1&port=9&sslpassword=hunter2",
    ],
)
def test_a_password_stays_out_of_the_error(url):
    with pytest.raises(JournalError, match=r"journal at \S+127\.0\.0\.1") as raised:
        Journal(url).calls()
    assert "hunter2" not in str(raised.value)


def is_described(name, kind, parents):
    """SQLite's full-text index is a virtual table, which no metadata describes."""
    return not (name or "").startswith("toolrail_search_words")


def test_the_migrations_lead_to_the_same_tables_as_a_new_journal(db):
    with sa.create_engine(Database(db, create=False).url, poolclass=sa.NullPool).begin() as connection:
        schema.migrate(connection)
        options = {"version_table": "toolrail_version", "include_name": is_described}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        assert schema.revision(connection) == schema.HEAD


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE toolrail_version SET version_num = '9999'",
        "UPDATE toolrail_events SET version = 2 WHERE seq = 2",
        "UPDATE toolrail_events SET kind = 'Teleported' WHERE seq = 2",
    ],
)
async def test_code_that_meets_a_newer_format_stops(scripted, db, change):
    agent, claude = scripted(["Hi."], db=db)
    await agent.run("Hi", conversation="c")
    with database_of(agent.journal).writing() as connection:
        connection.exec_driver_sql(change)
    with pytest.raises(JournalError, match="newer toolrail"):
        await agent.replace().run("Hi", conversation="c")
    assert len(claude.requests) == 1


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_network_file_system_is_refused_by_name(tmp_path, monkeypatch, kind):
    def mount(device, kind):
        return f"36 1 {os.major(device)}:{os.minor(device)} / /a\\040-\\040b rw - {kind} host:/ rw\n"

    here = tmp_path.stat().st_dev
    monkeypatch.setattr(sqlite, "MOUNTS", tmp_path / "mounts")
    sqlite.MOUNTS.write_text(mount(here, kind))
    with pytest.raises(SetupError, match=r"network file system \((nfs4|cifs|sshfs)\)"):
        Journal(tmp_path / "journal.db", create=True).calls()
    assert not (tmp_path / "journal.db").exists()

    sqlite.MOUNTS.write_text(mount(here + 1, kind) + mount(here, "ext4"))
    assert Journal(tmp_path / "journal.db", create=True).calls() == []
