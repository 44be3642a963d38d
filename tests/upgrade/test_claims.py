"""Every claim that the last release has stored still counts, and none twice. That release comes from git."""

import contextlib

import pytest

from tests.cli.conftest import toolrail  # noqa: F401
from tests.processes.children import Child, at, die
from tests.upgrade import counting_app as app
from tests.upgrade.test_from_the_first_release import extract, python
from toolrail import Journal
from toolrail.journal.ledger import upgrade
from toolrail.rules import Total
from toolrail.runtime.background import wait_for

KEY = "k" * 32
LEFT = app.ARGUMENTS | {"euros": 40, "fee": "40.000"}
TOTALS = {key for key, rule in app.rules().items() if isinstance(rule, Total)}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return extract("35a77fd", tmp_path_factory.mktemp("release"))


def write_journal(release, db, **environment):
    ran = python(app.__file__, PYTHONPATH=str(release / "src"), TOOLRAIL_DB=db, **environment)
    assert ran.returncode == 0, ran.stderr


def check_counts(db, name, renamed=()):
    agent = app.deploy(name, renamed, db=db)

    def let_through(tools, arguments):
        calls = [(key + "2" * (key in renamed), arguments | {"order": name}) for key in tools]
        return {key for key, outcome in app.ask(agent, calls, name).items() if outcome == "ok"}

    if name == "later":
        agent.journal.erase(user=name)
    too_much, in_a_new_chat = LEFT | {"euros": 41, "fee": "41.000"}, {"per_conversation"}
    assert let_through([*app.rules(), "sharer"], too_much) == (set() if name == "kept" else in_a_new_chat)
    assert let_through(TOTALS, LEFT) == TOTALS
    wait_for(agent.aclose())


def open_and_die(db, point):
    upgrade.AT_ONCE = 1
    at(point, die)
    Journal(db, create=True).ledger()


def test_each_rule_goes_on_counting_after_a_kill_in_the_upgrade(release, db):
    write_journal(release, db)
    for point in ("after commit 1", "before commit 2"):
        assert Child(open_and_die, db, point).was_killed()
    for name in ("kept", "erased", "later"):
        with contextlib.closing(Journal(db)) as journal:  # no read, and no call of an agent
            assert [it.tool for it in journal.ledger(agents=[name])] == [f"{name}_{it}" for it in app.rules()]
        check_counts(db, name)


@pytest.mark.long
def test_also_encrypted_and_with_tools_renamed(release, db, toolrail, monkeypatch):  # noqa: F811
    write_journal(release, db, TOOLRAIL_KEY=KEY)
    for key, is_left in [("", True), (KEY, False), ("", False)]:
        monkeypatch.setenv("TOOLRAIL_KEY", key)
        ran = toolrail("migrate", "--db", db)
        assert ran.code == 0 and ("will finish the upgrade" in ran.err) == is_left
    monkeypatch.setenv("TOOLRAIL_KEY", KEY)
    # Of several sums over `euros` that are renamed at once, each would take the others' tools for its own.
    for name, total in [("kept", "named_total"), ("erased", "per_order"), ("later", "per_user")]:
        check_counts(db, name, app.rules().keys() - TOTALS | {"masked", total})
