"""How long the ledger's page takes to sum a month, and whether its export streams. On SQLite."""

import random
import time
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime, timedelta

from benchmarks import processes, report
from toolrail import Journal
from toolrail.journal.store import Store
from toolrail.views.spreadsheets import ledger_csv

MONTH = 30 * 86_400


def add_options(parser):
    parser.add_argument("--entries", type=int, default=150_000, help="in the month")


def fill(journal, size):
    """Amounts are random up to 500.00, in two currencies. A person has approved every fifth."""
    chance, now = random.Random(0), time.time()
    rows = [
        {
            "id": f"call_{number:025x}",
            "at": now - MONTH + number * MONTH / size,
            "user": f"user-{chance.randrange(size // 5)}",
            "pays": f"{chance.randrange(50_000) / 100:.2f} {chance.choice(['EUR', 'USD'])}",
            "by": '["lea"]' if number % 5 == 0 else "[]",
            "outcome": "error" if number % 50 == 7 else "ok",
        }
        for number in range(size)
    ]
    with journal._database.writing() as connection:
        driver = connection.connection.dbapi_connection
        driver.executemany(
            "INSERT INTO toolrail_ledger (call, at, user_id, user_key, pays, decided_by, agent, tool, "
            "numbers, is_effect, confirmed, uncertain, erased) "
            "VALUES (:id, :at, :user, :user, :pays, :by, 'support', 'refund', '{}', 1, 0, 0, 0)",
            rows,
        )
        driver.executemany(
            "INSERT INTO toolrail_calls (id, at, updated_at, account, conversation, outcome, agent, tool, "
            "attempts) VALUES (:id, :at, :at, :user, :id, :outcome, 'support', 'refund', 1)",
            rows,
        )


def main(options):
    with processes.scratch() as folder, closing(Journal(folder / "toolrail.db", create=True)) as journal:
        fill(journal, options.entries)
        store, wanted = Store(journal), {"since": datetime.now(UTC) - timedelta(31), "agents": ["support"]}
        started = time.process_time()
        sums, _ = store.ledger_sums(wanted), store.newest_entries(wanted, 51)
        seconds = time.process_time() - started
        tracemalloc.start()
        lines = sum(1 for _ in ledger_csv(journal.iter_ledger(**wanted)))
        _, peak = tracemalloc.get_traced_memory()
    report.table(
        "A month in the ledger",
        ["entries summed", "the page's queries, CPU", "lines exported", "the export's peak memory"],
        [[f"{sum(it.entries for it in sums):,}", f"{seconds:.2f} s", f"{lines:,}", f"{peak / 1e6:.1f} MB"]],
        "One run.",
    )
