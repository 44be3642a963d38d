"""Results from pandas, NumPy and database drivers keep all their values, under their names."""

import collections
import contextlib
import dataclasses
import json
import sqlite3
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field

from tests.agents import outcomes
from toolrail import tool
from toolrail.testing import Call
from toolrail.tools import InvalidResult

PEOPLE = [{"id": 1, "phone": "5550142"}, {"id": 2, "phone": "5550199"}]
QUERY = "SELECT 1 AS id, '5550142' AS phone UNION SELECT 2, '5550199'"


class Person(BaseModel):
    id: int
    phone: str


class Contact(NamedTuple):
    id: int
    phone: str


def returning(value, returns=Any):
    def people() -> returns:
        return value

    return tool(effect="read")(people)


def data(value, returns=Any):
    return returning(value, returns).check_result(value).data


def sqlite_rows(query=QUERY):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(query).fetchall()


def sqlalchemy_rows(query=QUERY):
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        return connection.exec_driver_sql(query).all()


TABLES = {
    "DataFrame": pd.DataFrame(PEOPLE),
    "indexed DataFrame": pd.DataFrame(PEOPLE).set_index("id"),
    "Series of a column": pd.DataFrame(PEOPLE).set_index("id")["phone"],
    "Series of rows": [row for _, row in pd.DataFrame(PEOPLE).iterrows()],
    "structured array": pd.DataFrame(PEOPLE).to_records(index=False),
    "sqlite3": sqlite_rows(),
    "SQLAlchemy": sqlalchemy_rows(),
    "SQLAlchemy mappings": [row._mapping for row in sqlalchemy_rows()],
    "named tuples": [collections.namedtuple("Row", "id phone")(**person) for person in PEOPLE],
}


@pytest.mark.parametrize("returns", [Any, list, list[dict], list[Person]], ids=str)
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_arrives_as_rows_with_named_fields(kind, returns):
    assert data(TABLES[kind], returns) == PEOPLE


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_inside_another_value_does_too(kind):
    @dataclasses.dataclass
    class Report:
        rows: Any

    table = TABLES[kind]
    for value, returns in [({"rows": table}, Any), ({"rows": table}, dict), (Report(table), Report)]:
        assert data(value, returns) == {"rows": PEOPLE}


@pytest.mark.parametrize(
    ("kind", "returns"),
    [
        ("DataFrame", pd.DataFrame),
        ("DataFrame", pd.DataFrame | None),
        ("Series of a column", pd.Series),
        ("sqlite3", list[sqlite3.Row]),
        ("named tuples", list[Contact]),
        ("bare tuples", list[Contact]),
        ("SQLAlchemy", Sequence[sa.Row[int, str]]),
        ("SQLAlchemy mappings", Sequence[sa.RowMapping]),
    ],
)
def test_the_librarys_own_class_may_be_the_return_type(kind, returns):
    tables = {**TABLES, "bare tuples": [tuple(person.values()) for person in PEOPLE]}
    assert data(tables[kind], returns) == PEOPLE


def test_a_return_type_can_ask_for_bare_rows_but_never_gets_bare_column_names():
    assert data(sqlalchemy_rows(), list[tuple[int, str]]) == [[1, "5550142"], [2, "5550199"]]
    assert data({Contact(1, "5550142")}, set[Contact]) == PEOPLE[:1]
    with pytest.raises(InvalidResult, match="must be a valid string"):
        data(pd.DataFrame(PEOPLE), list[str])


JOIN = "SELECT 1 AS id, 2 AS id"
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "euros": [1, 2, 5]})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (sqlite_rows(JOIN), [{"id": 1, "id_2": 2}]),
        (sqlalchemy_rows(JOIN), [{"id": 1, "id_2": 2}]),
        (pd.DataFrame([[1, 2]], columns=["id", "id"]), [{"id": 1, "id_2": 2}]),
        (pd.DataFrame({"euros": [5]}, index=[2030]), [{"index": 2030, "euros": 5}]),
        (pd.DataFrame({"id": [2**60 + 1], "share": [0.5]}), [{"id": 2**60 + 1, "share": 0.5}]),
        (SALES.groupby("shop").agg(["sum"]), [{"shop": "a", "euros.sum": 3}, {"shop": "b", "euros.sum": 5}]),
        (SALES["shop"].value_counts(), [{"shop": "a", "count": 2}, {"shop": "b", "count": 1}]),
        (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        (SALES["euros"], [1, 2, 5]),
        (SALES[SALES.euros > 9], []),
        (np.array(["2030-01-31"], "datetime64[ns]"), ["2030-01-31T00:00:00.000000000"]),
    ],
)
def test_labels_and_repeated_names_are_kept(value, expected):
    assert data(value) == expected


@pytest.mark.parametrize("returns", [Any, list[dict]], ids=str)
def test_pandas_times_and_missing_values_become_json(returns):
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2030-01-31", None]),
            "month": pd.PeriodIndex(["2030-01", None], freq="M"),
            "wait": pd.to_timedelta(["1 day", None]),
            "count": pd.array([1, None], dtype="Int64"),
        }
    )
    first = {"day": "2030-01-31T00:00:00", "month": "2030-01", "wait": "P1D", "count": 1}
    assert data(frame, returns) == data(frame.to_dict("records"), returns) == [first, dict.fromkeys(first)]


def test_an_unknown_kind_of_table_is_refused_by_name():
    class Sheet(collections.UserList):
        columns = ("id", "phone")

    with pytest.raises(InvalidResult, match="holds a Sheet"):
        data(Sheet(Sheet.columns))
    with pytest.raises(InvalidResult, match="holds a DataFrameGroupBy"):
        data(SALES.groupby("shop"))


@pytest.mark.parametrize("kind", ["DataFrame", "sqlite3", "SQLAlchemy"])
async def test_a_phone_column_is_masked(scripted, kind):
    agent, claude = scripted([Call("people"), "Done."], returning(TABLES[kind]))
    assert outcomes(await agent.run("Who?")) == ["ok"]
    assert "5550142" not in json.dumps(claude.requests)


@pytest.mark.parametrize("is_typed", [True, False])
def test_a_named_tuple_in_a_model_keeps_its_names(is_typed):
    @dataclasses.dataclass
    class Team:
        members: dict[str, list[Contact]]

    class Account(BaseModel):
        owner: Contact | None = Field(serialization_alias="Owner")
        team: Team

    first, second = (Contact(**person) for person in PEOPLE)
    account = Account(owner=first, team=Team({"sales": [second]}))
    item = returning(account, Account if is_typed else Any)
    expected = {"Owner": PEOPLE[0], "team": {"members": {"sales": [PEOPLE[1]]}}}
    assert item.check_result(account).data == expected
    assert not is_typed or item.output_schema["$defs"]["Contact"]["required"] == ["id", "phone"]


DJANGO = """
import json, django
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
from django.db import connection, models
from toolrail import tool

class Customer(models.Model):
    phone = models.TextField()
    password = models.TextField(default="hash")
    class Meta:
        app_label = "shop"

with connection.schema_editor() as editor:
    editor.create_model(Customer)
Customer.objects.bulk_create(Customer(phone=it) for it in ("5550142", "5550199"))
rows, found = Customer.objects.order_by("id"), []
for query in (rows, rows.values("id", "phone"), rows.values_list("id", "phone")[:2]):
    for returns in (object, list[dict], models.QuerySet[Customer]):
        def customers() -> returns: ...
        found.append(tool(effect="read")(customers).check_result(query.all()).data)
print(json.dumps(found))
"""


def test_a_lazy_queryset_arrives_as_rows_with_names_and_no_password():
    # In a process of its own, since Django's settings are global.
    assert json.loads(subprocess.check_output([sys.executable, "-c", DJANGO])) == [PEOPLE] * 9
