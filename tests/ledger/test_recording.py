"""Side effects that were made elsewhere count like the agent's own."""

import sys
import types
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import pytest

from tests.ledger.shop import euros, quoted, refund, refunding
from toolrail import ConflictError, SetupError, tool
from toolrail.privacy import Personal
from toolrail.rules import Once, Total
from toolrail.testing import Call

MARCH = datetime(2025, 3, 1, tzinfo=UTC)
SHOP = {"data": {"tenant": "north"}}


@pytest.mark.parametrize(
    ("options", "recorded", "same", "other"),
    [
        ({"rules": [Once("order")]}, {}, {"user": "max"}, {"order": "B"}),
        ({"rules": [Once("order", "reason")]}, {}, {}, {"order": "B"}),
        ({"rules": [Once("order", per="data.tenant")]}, SHOP, SHOP, {"data": {"tenant": "south"}}),
        ({"rules": [Once("order", per="data.tenant")]}, {}, {}, {"order": "B"}),
        ({"rules": [Once("order", per="data.tenant")]}, {}, SHOP, {"order": "B", **SHOP}),
        ({"rules": [Total("euros", at_most=1)]}, {}, {"order": "B"}, {"user": "max"}),
        ({"rules": [Total(at_most=euros(50))]}, {"pays": euros(45)}, {}, {"user": "max"}),
        ({"rate": "1/hour"}, {}, {"order": "B"}, {"user": "max"}),
    ],
)
@pytest.mark.parametrize("erased", [False, True])
async def test_it_counts_and_runs_nothing(shop, options, recorded, same, other, erased):
    agent = shop.deploy(quoted.replace(**options))
    assert await agent.record("refund", {"order": "A"}, user="kim", by="lea", **recorded)
    if erased:
        agent.journal.erase(user="kim")
        assert b"kim" not in Path(shop.db).read_bytes()
    shop.prices = {"A": euros(10), "B": euros(10)}

    async def outcome(order="A", **options):
        return await shop.outcome(refunding(order), **options)

    assert await outcome(**same) in ("vetoed", "rate_limited") and shop.paid == []
    assert await outcome(**other) == "ok"


async def test_masked_values_count_and_are_not_stored(shop):
    @tool(effect="write", rules=[Once("to"), Total("amount", at_most=50_000)])
    def pay(to: str, amount: Annotated[str, Personal("salary")]) -> None:
        """Pays."""

    agent = shop.deploy(shop.child(pay))
    await agent.record(
        "pay", {"to": "kim@example.org", "amount": "49000"}, user="kim", by="lea", id="kim@a.org"
    )
    agent = shop.deploy(pay)
    assert await shop.outcome(Call("pay", {"to": "max@example.org", "amount": "1001"})) == "vetoed"
    assert await shop.outcome(Call("pay", {"to": "max@example.org", "amount": "1000"})) == "ok"
    await agent.aclose()
    assert b"kim@" not in Path(shop.db).read_bytes()
    assert await shop.outcome(Call("pay", {"to": "kim@example.org", "amount": "1"}), user="max") == "vetoed"


async def test_a_repeat_enters_nothing_and_an_old_entry_is_outside_a_window(any_shop):
    agent = any_shop.deploy(refund.replace(rules=[Once("order", window="30 days")]))
    entry = {"user": "kim", "by": "lea", "at": MARCH, "pays": euros(5)}
    entered = [
        await agent.record("refund", {"order": "A"}, **entry, id=id) for id in (None, None, "1", "1", "2")
    ]
    assert entered == [True, False, True, False, True]
    with pytest.raises(ConflictError, match="with other values"):
        agent.record_sync("refund", {"order": "B"}, **entry, id="1")
    listed = [(it.time, it.user, it.state, it.pays, it.decided_by) for it in agent.journal.ledger()]
    assert listed == [(MARCH, "kim", "done", euros(5), ["lea"])] * 3
    assert await any_shop.outcome(refunding("A")) == "ok"


@pytest.mark.parametrize("id", [None, "1"])
async def test_a_repeat_is_known_under_a_tools_new_name_and_not_under_another_tool(any_shop, id):
    async def enters(name, *names):
        agent = any_shop.deploy(*(refund.replace(name=it) for it in (name, *names)))
        return await agent.record(name, {"order": "A"}, user="kim", by="lea", at=MARCH, id=id)

    assert await enters("refund")
    assert not await enters("repay")
    assert await enters("voucher", "refund")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tool": "refnud"}, "no tool 'refnud'.*refund"),
        ({"arguments": {"euros": "kim@example.org"}}, "do not fit refund"),
        ({"arguments": {"euros": -5}}, "Give euros as a number"),
        ({"pays": None}, "as `pays`"),
        ({"pays": 5}, "must be Money"),
        ({"at": MARCH.replace(tzinfo=None)}, "time zone"),
        ({"at": datetime.now(UTC) + timedelta(days=9)}, "and now"),
        ({"by": " "}, "`by`"),
    ],
)
async def test_what_could_not_be_counted_is_refused(shop, change, cause):
    agent = shop.deploy(quoted.replace(rules=[Total("euros", at_most=9), Total(at_most=euros(9))]))
    with pytest.raises(SetupError, match=cause) as error:
        await agent.record(**{"tool": "refund", "arguments": {}, "by": "lea", "pays": euros(1), **change})
    assert "kim@" not in str(error.value) and agent.journal.ledger() == []


@pytest.fixture
def enter(shop, toolrail, monkeypatch):
    app = types.ModuleType("shop_app")
    app.agent = shop.deploy(refund.replace(rules=[Once("items"), Total("euros", at_most=1300)]))
    monkeypatch.setitem(sys.modules, "shop_app", app)
    return lambda text, *more: toolrail(
        "enter", "shop_app:agent", "-", "--tool", "refund", "--by", "lea", *more, stdin=text.encode()
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('user,at,euros,pays,items\nkim,2025-03-01,1249.9,1249.90 EUR,"[""X""]"\n', []),
        (
            "\ufeffRefunds\r\n\r\nUser;At;Euros;Pays;Items;Note;\r\n"
            'kim ;01.03.2025;1.249,90;1.249,90 €;"[""X""]";late;\r\n;;;;\r\n',
            ["--date-format", "%d.%m.%Y", "--ignore", "note"],
        ),
        (
            '\n{"user": "kim", "at": "2025-03-01T01:00+01", "pays": {"amount": 1249.9, "currency": "EUR"}, '
            '"arguments": {"euros": 1249.9, "items": ["X"]}}',
            [],
        ),
    ],
)
async def test_a_file_is_entered_once(shop, enter, text, options):
    assert "Entered 1 side effect" in enter(text, *options).out
    assert "Left out 1 repeat" in enter(text, *options).out
    assert [(it.user, it.time, it.pays) for it in shop.agent.journal.ledger()] == [
        ("kim", MARCH, euros("1249.90"))
    ]
    assert await shop.outcome(refunding(items=["X"]), user="max") == "vetoed"
    assert [await shop.outcome(refunding(euros=it)) for it in ("50.11", "50.10")] == ["vetoed", "ok"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('order,euros\n"A\nA",5\nB,1.234', "Line 4: euros is '1.234'. Say which mark"),
        ("order,euros\nA,5\nB,5,50", "Line 3: A value stands in a column without a name"),
        ("order,usr\nA,kim", "Line 2: refund has no argument 'usr'"),
        ("order,at\nA,2025-03-01\nB,01/02/2025", "Line 3: at is '01/02/2025'"),
        ("order,pays\nA,5 EUR\nB,$5", "Line 3: pays is '$5'. Say which currency"),
        ("id,order\n1,A\n1,B", "Line 3: Its `id` is already recorded"),
        ('{"order": "A"}\n{"order": ["B"]}', "Line 2: The arguments do not fit"),
        ('{"order": "A"}\n{"order', "Line 2: It is not JSON"),
        ("A,5\nB,6", "no header"),
    ],
)
def test_a_file_with_a_mistake_enters_nothing(shop, enter, text, cause):
    ran = enter(text)
    assert ran.code == 2 and cause in ran.err and shop.agent.journal.ledger() == []
