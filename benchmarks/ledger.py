"""Whether a claim slows down as the ledger grows. All entries are from one agent's last day, on SQLite."""

import json
import time
from contextlib import closing
from decimal import Decimal
from statistics import mean

from benchmarks import processes, report
from toolrail import Journal
from toolrail.core.claims import Claim, Count, Deployment, Member, Pool
from toolrail.core.state import Header
from toolrail.journal.db.tables import UNSUMMED
from toolrail.journal.ledger import entries
from toolrail.journal.ledger.claims import Inquiry
from toolrail.journal.ledger.keys import Keys, path_key, user_key
from toolrail.privacy.scrubbing import OpenVault

DAY, ENTRIES_PER_USER = 86_400, 20


def _count(kind, per, argument, window=None, **more):
    pool = Pool(kind, None, per, frozenset([Member("refund", (argument,))]))
    return Count(kind, pool, (argument,), window, Decimal(0), **more)


RULES = {
    "Once": _count("Once", None, "order"),
    "Total for each user": _count("Total", "user", "euros", share=Decimal(1)),
    "Total for the agent, in a day": _count("Total", "agent", "euros", DAY, share=Decimal(1)),
}
TODAY = Deployment(frozenset(["refund"]), frozenset(count.pool for count in RULES.values()))


def add_options(parser):
    parser.add_argument("--entries", nargs=2, type=int, default=[100_000, 1_000_000], help="of the ledger")
    parser.add_argument("--claims", type=int, default=650, help="for each figure")


def _header(user):
    return Header("chat", 1, "support", "", f"user-{user}", f"salt-{user}", 0, 0, 0)


def _fill(database, size, now):
    """Each entry has the keys of its user and its agent, and four for its conversation and its values."""
    keyring, users = database.keyring, size // ENTRIES_PER_USER
    subject = entries.subject_of(_header(0), "", "refund", {})
    [agent] = Keys(keyring, subject, OpenVault()).wanted(RULES["Once"], "agent", "agent")
    numbers, random = json.dumps({path_key(keyring, "euros"): "1"}), "lower(hex(randomblob(16)))"
    owners = [user_key(keyring, "support", f"user-{number}") for number in range(users)]
    rows = ((f"call_{n:025x}", owners[n % users], numbers, now - DAY + n * DAY / size) for n in range(size))
    keys = " UNION ALL ".join(
        f"SELECT {key}, {UNSUMMED}, at, call, NULL FROM toolrail_ledger"
        for key in ("user_key", f"'{agent}'", *[random] * 4)
    )
    with database.writing() as connection:
        driver = connection.connection.dbapi_connection
        driver.execute("PRAGMA cache_size=-400000")
        driver.executemany(
            "INSERT INTO toolrail_ledger (call, user_key, numbers, at, started_at, counts_since, agent, "
            "tool, decided_by, is_effect, confirmed, uncertain, erased) "
            "VALUES (?1, ?2, ?3, ?4, ?4, ?4, 'support', 'refund', '[]', 1, 0, 0, 0)",
            rows,
        )
        driver.execute(
            f"INSERT INTO toolrail_ledger_keys (key, batch, at, call, masked) {keys} ORDER BY 1, 3"
        )
    database.close()  # so that the claims get the usual cache


def _claim(database, count, number, now):
    """The CPU's milliseconds to ask, enter and commit, what the rule found used, and the longest lock."""
    header, vault, arguments = _header(number), OpenVault(), {"order": f"ORD-{now}", "euros": 1}
    claim = Claim(f"call_z{now:.6f}", "refund", arguments, ("support",), TODAY, acts=True, enters=True)
    claim = claim._replace(counts=(count,), twins_of=arguments)
    longest, started, found = 0, time.process_time(), None
    while found is None or found.is_behind:
        began = time.process_time()
        with database.writing() as connection:
            inquiry = Inquiry(connection, header, vault, [claim], lock=True, now=now)
            if not (found := inquiry.findings(claim, has_entry=False)).is_behind:
                entries.record(connection, [entries.Record(inquiry.keys[claim.call].subject, vault, now)])
        longest = max(longest, time.process_time() - began)
    return (time.process_time() - started) * 1000, sum(it.used for it in found.excesses), longest * 1000


def _measure(size, claims):
    """The clock moves on at the day's pace, so as many entries leave the window as come in."""
    with processes.scratch() as folder, closing(Journal(folder / "toolrail.db", create=True)) as journal:
        now, found = time.time(), {}
        _fill(journal._database, size, now)
        for name, count in RULES.items():
            taken = [_claim(journal._database, count, n, now + n * DAY / size) for n in range(claims + 1)]
            now += len(taken) * DAY / size
            found[name] = (
                f"{taken[0][0]:,.0f} (locks of {taken[0][2]:,.0f})",
                mean(ms for ms, *_ in taken[1:]),
                taken[-1][1],
            )
    return found


def main(options):
    small, large = (_measure(size, options.claims) for size in options.entries)
    ratios = {name: large[name][1] / small[name][1] for name in RULES}
    report.table(
        "A claim in a large ledger",
        ["ms", *(f"{size:,} entries" for size in options.entries), "ratio", "the first claim", "found used"],
        [
            [
                *(name, f"{small[name][1]:.2f}", f"{large[name][1]:.2f}", f"{ratios[name]:.1f}"),
                f"{small[name][0]}; {large[name][0]}",
                f"{small[name][2]}, {large[name][2]}",
            ]
            for name in RULES
        ],
        f"CPU time, mean of {options.claims} claims after the first, which starts any running sum.",
    )
    worst = max(ratios.values())
    report.targets([("a claim takes at most twice as long", f"at most {worst:.1f} times", worst <= 2)])
