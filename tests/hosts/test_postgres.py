"""PostgreSQL over TCP, directly and behind a real PgBouncer."""

import os
import shutil
import socket
import subprocess

import pytest
import sqlalchemy as sa

from tests.processes.shop import wait_until
from toolrail import SetupError, ToolrailError
from toolrail.journal.db.database import Database


@pytest.fixture
def pgbouncer(postgres_db, tmp_path, unavailable):
    """Takes PgBouncer's settings, starts it on loopback, and gives the test's database behind it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        unavailable("pgbouncer is not installed")
    url, running = sa.make_url(postgres_db), []

    def start(**settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings |= {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "any",
        }
        if os.geteuid() == 0:
            settings["user"] = "nobody"  # it will not run as root
        password = f"password={url.password}" if url.password else ""
        lines = ["[databases]", f"* = host={url.host} port={url.port or 5432} user={url.username} {password}"]
        lines += ["[pgbouncer]", *(f"{name} = {value}" for name, value in settings.items())]
        (tmp_path / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        running.append(subprocess.Popen([program, tmp_path / "pgbouncer.ini"]))
        wait_until(lambda: running[-1].poll() is not None or is_listening(port))
        assert running[-1].poll() is None
        return url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)

    yield start
    for process in running:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def engine_for(db):
    return sa.create_engine(sa.make_url(db).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)


@pytest.mark.parametrize(("servers", "round_robin"), [(1, 0), (3, 0), (2, 1), (3, 1)])
async def test_a_pooler_in_transaction_mode_is_refused_by_name(scripted, pgbouncer, servers, round_robin):
    db = pgbouncer(pool_mode="transaction", server_round_robin=round_robin)
    others = [engine_for(db).connect() for _ in range(servers)]
    for other in others:
        other.exec_driver_sql("SELECT 1")
    for other in others:
        other.close()

    agent, claude = scripted(["Hello."], db=db)
    with pytest.raises(SetupError, match="PgBouncer with pool_mode = transaction"):
        await agent.run("Hi")
    assert claude.requests == []
    with engine_for(db).connect() as other:
        assert sa.inspect(other).get_table_names() == []
        assert other.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "0"


async def test_a_pooler_in_statement_mode_is_named_too(scripted, pgbouncer):
    agent, _ = scripted(["Hello."], db=pgbouncer(pool_mode="statement"))
    with pytest.raises(ToolrailError, match="statement pooling mode"):
        await agent.run("Hi")


async def test_a_pooler_in_session_mode_works(scripted, pgbouncer):
    agent, _ = scripted(["Hello."] * 8, db=pgbouncer(pool_mode="session"))
    assert [(await agent.run("Hi", conversation="c")).text for _ in range(8)] == ["Hello."] * 8


def test_both_ends_of_a_session_give_up_a_silent_peer(postgres_db):
    database = Database(postgres_db, create=True)
    names = ("tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_keepalives_count", "tcp_user_timeout")
    options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)
    with database.reading() as connection:
        server = [int(connection.exec_driver_sql(f"SHOW {name}").scalar()) for name in names]
        with socket.socket(fileno=os.dup(connection.connection.driver_connection.fileno())) as ours:
            client = [ours.getsockopt(socket.IPPROTO_TCP, option) for option in options]
    database.close()
    assert server == client == [15, 5, 3, 30_000]


def commit_modes(db):
    """Of two sessions, since each needs the setting."""
    database = Database(db, create=True)
    with database.writing() as first, database.reading() as second:
        modes = {it.exec_driver_sql("SHOW synchronous_commit").scalar() for it in (first, second)}
    database.close()
    return modes


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")],
)
@pytest.mark.parametrize("place", ["database", "role", "url"])
def test_a_session_never_commits_below_on_and_keeps_what_is_stronger(postgres_db, place, theirs, ours):
    url = sa.make_url(postgres_db)
    if place == "url":
        url = url.set(query={"options": f"-c synchronous_commit={theirs}"})
    else:
        owner = {"database": "DATABASE", "role": "ROLE CURRENT_USER IN DATABASE"}[place]
        with engine_for(url).begin() as connection:
            connection.exec_driver_sql(f"ALTER {owner} {url.database} SET synchronous_commit = {theirs}")
    with engine_for(url).connect() as other:
        assert other.exec_driver_sql("SHOW synchronous_commit").scalar() == theirs
    assert commit_modes(url.render_as_string(hide_password=False)) == {ours}


def test_a_change_of_the_servers_configuration_cannot_reach_a_session(postgres_db):
    database = Database(postgres_db, create=True)
    with database.reading() as connection:
        source = connection.exec_driver_sql(
            "SELECT source FROM pg_settings WHERE name = 'synchronous_commit'"
        )
        assert source.scalar() == "session"
    database.close()
