"""`From` on a result that is too long to be shown whole."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.rules.desk import IBAN, OTHER_IBAN, paying
from toolrail import tool
from toolrail.privacy import Personal
from toolrail.rules import From
from toolrail.testing import Call

LONG = ["a line of the history"] * 3000


class Customer(BaseModel):
    name: Annotated[str, Personal("name")] = f'Eve","iban":"{OTHER_IBAN}'


def reading(result):
    @tool(effect="read")
    def account() -> object:
        return result

    return account


@pytest.mark.parametrize(
    ("result", "path"),
    [
        ({"iban": IBAN, "history": LONG}, "iban"),
        ({"terms": "x " * 30_000, "bank": {"history": LONG, "iban": IBAN}}, "bank.iban"),
        ({"history": LONG, "iban": IBAN}, "iban"),
        ([{"iban": IBAN}, Customer(), *({"note": line} for line in LONG)], "iban"),
    ],
    ids=["first", "nested", "last", "a row, beside a name that poses as a field"],
)
async def test_a_value_in_a_result_that_was_cut_is_a_source(desk, result, path):
    it = desk(From("iban", f"account.{path}"), tools=[reading(result)])
    run = await it.ask(Call("account", {}), paying(1, iban=OTHER_IBAN), paying(1, iban=IBAN))
    assert "Result truncated" in run.calls[0].output
    assert [call.outcome for call in run.calls] == ["ok", "vetoed", "ok"]


async def test_the_start_of_a_number_that_was_cut_is_no_source(desk):
    it = desk(From("euros", "account"), tools=[reading([1234567] * 9000)])
    run = await it.ask(Call("account", {}), conversation="c")
    start = run.calls[0].output.partition("\n")[0].rpartition(",")[2]
    assert 0 < len(start) < 7
    assert await it.outcome(paying(start), conversation="c") == "vetoed"
    assert await it.outcome(paying(1234567), conversation="c") == "ok"
