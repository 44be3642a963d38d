import json
import math
from collections import deque
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, WrapSerializer, computed_field

from tests.pictures import picture, seen
from toolrail.display import clean_text
from toolrail.privacy.cutting import shortened
from toolrail.tools import Document, Image, InvalidResult, Tool, to_json, tool

PNG = picture()


class Ticket(BaseModel):
    status: Literal["open", "resolved"]
    credit: Decimal = Field(Decimal(0), ge=0)


@dataclass
class Point:
    x: int
    raw: bytes = b""


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    HIGH = 3


def returning(kind):
    def function(): ...

    function.__annotations__["return"] = kind
    return tool(effect="read")(function)


def failure(kind, value):
    with pytest.raises(InvalidResult) as caught:
        returning(kind).check_result(value)
    return str(caught.value)


VALUES = [
    (Decimal("1.10"), "1.10"),
    (date(2030, 1, 31), "2030-01-31"),
    ({10, 9, 1}, [1, 9, 10]),
    (b"caf\xc3\xa9 \xff", "café \\xff"),
    (Point(1, b"\xff"), {"x": 1, "raw": "\\xff"}),
    (Ticket(status="open"), {"status": "open", "credit": "0"}),
    ((Colour.RED, Level.HIGH), ["red", 3]),
    ([math.nan, -math.inf], [None, None]),
    ({"a\ud800": "b\udfff"}, {"a\ufffd": "b\ufffd"}),
    ({1: "a", date(2030, 1, 31): "c", Colour.RED: "d"}, {"1": "a", "2030-01-31": "c", "red": "d"}),
    (deque([PurePosixPath("a/b")]), ["a/b"]),
    ({"a": 1}.keys(), ["a"]),
]


@pytest.mark.parametrize(("value", "expected"), VALUES, ids=range(len(VALUES)))
def test_ordinary_values_become_strict_json(value, expected):
    assert json.dumps(to_json(value)) == json.dumps(expected)
    if not isinstance(value, set):  # Pydantic keeps a set's own order.
        assert returning(dict[str, Any]).check_result({"v": value}).data == {"v": expected}


@pytest.mark.parametrize("kind", [Any, dict[str, Any]])
def test_values_with_no_json_form_are_refused(kind):
    cycle, deep = {}, []
    cycle["self"] = cycle
    for _ in range(2_000):
        deep = [deep]
    for value in (cycle, {"a": deep}, {"a": object()}, {"a": 10**5_000}, {"a": Image(PNG, "image/png")}):
        assert len(failure(kind, value)) < 120


def test_iterators_and_colliding_keys_are_refused():
    assert "no JSON form" in failure(Any, iter([1]))
    assert "Return a list" in failure(list[int], iter([1]))
    assert "same in JSON" in failure(Any, {1: "a", "1": "b"})


def test_typed_results_convert_too():
    naive = datetime(2030, 1, 31)  # noqa: DTZ001
    assert returning(str).check_result("a\ud800").data == "a\ufffd"
    assert returning(Annotated[str, Field(max_length=5)]).check_result("a\ud800").data == "a\ufffd"
    assert returning(list[float]).check_result([math.nan]).data == [None]
    assert returning(datetime).check_result(naive).data == "2030-01-31T00:00:00"
    assert returning(dict[int, Decimal]).check_result({1: Decimal(2)}).data == {"1": "2"}
    assert returning(None).check_result(None).data is None
    assert clean_text("\ud83d\ude00 é") == "😀 é"


def test_an_upstream_that_changes_its_words_fails_loudly():
    assert failure(Ticket, {"status": "closed"}) == "`status` must be 'open' or 'resolved', not \"closed\"."
    item = Tool.from_schema(
        {"name": "t", "input_schema": {}},
        lambda ctx, arguments: None,
        effect="read",
        output_schema={"properties": {"status": {"enum": ["resolved"]}}},
    )
    assert item.check_result({"status": "resolved"}).data == {"status": "resolved"}
    with pytest.raises(InvalidResult, match='`status` must be one of "resolved", not "closed"'):
        item.check_result({"status": "closed"})


def test_instances_that_skipped_validation_are_checked():
    changed = Ticket(status="open")
    changed.credit = Decimal(-1)
    assert failure(list[Ticket], [changed]) == "`[0].credit` must be at least 0."
    assert failure(Ticket, Ticket.model_construct()) == "`status` is required."
    assert "`status` must be one of" in failure(Ticket | None, Ticket.model_construct(status="closed"))
    assert failure(Point, Point("1")) == '`x` must be an integer, not "1".'


def test_a_valid_instance_is_not_run_through_its_validators_again():
    class Row(BaseModel):
        tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]
        cents: Annotated[int, PlainSerializer(lambda cents: f"{cents / 100:.2f}")]
        internal: str = Field("x", exclude=True)

        @computed_field
        def count(self) -> int:
            return len(self.tags)

    data = returning(Row).check_result(Row(tags="a,b", cents=150)).data
    assert data == {"tags": ["a", "b"], "cents": "1.50", "count": 2}


def test_serializer_hooks_fire_with_or_without_a_return_type():
    seen = []
    Name = Annotated[str, WrapSerializer(lambda value, inner: seen.append(value) or inner(value))]

    @dataclass
    class Person:
        name: Name

    returning(Name).check_result("a")
    returning(Person).check_result({"name": "b"})
    returning(Any).check_result({"people": [Person("c")]})
    assert seen == ["a", "b", "c"]


def test_images_and_documents_become_blocks():
    image = Image(PNG, "image/png")
    alone = returning(Image).check_result(image)
    assert (alone.data, seen(*alone.media).size) == ("[image/png attached]", (8, 8))
    mixed = returning(list[Ticket | Document]).check_result(
        [Ticket(status="open"), Document(b"hello", "text/plain", "Note")]
    )
    assert mixed.data == [{"status": "open", "credit": "0"}, "[text/plain attached]"]
    assert mixed.media == [
        {
            "type": "document",
            "source": {"type": "text", "media_type": "text/plain", "data": "hello"},
            "title": "Note",
        }
    ]
    assert "expected an image" in failure(Image, "text")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Image(b"<svg/>", "image/svg+xml"), "is not JPEG, PNG"),
        (Image("iVBOR", "image/png"), "must be bytes"),
        (Image(bytes(50_000_001), "image/png"), "50,000,000 bytes"),
        (Document(b"<html>", "application/pdf"), "is not application/pdf"),
        (Document(b"a,b", "text/csv"), "application/pdf or text/plain"),
        ([Image(PNG, "image/png")] * 21, "20 images"),
    ],
)
def test_media_that_the_api_would_refuse_is_refused(value, message):
    assert message in failure(Any, value)


def test_a_cap_leaves_a_visible_notice_within_the_limit():
    assert shortened("x" * 200, 200) == "x" * 200
    capped = shortened("x" * 5_000_000, 200)
    assert len(capped) == 200
    assert capped.endswith(
        "x\n[Result truncated: it had 5,000,000 characters. Ask for less to see the rest.]"
    )
    assert shortened("x" * 200, 0).startswith("[Result truncated")


def test_a_long_list_arrives_whole_and_a_bad_item_is_named_by_its_place_in_the_whole():
    @tool(effect="read")
    def numbers() -> list[int]: ...

    assert numbers.check_result(list(range(250))).data == list(range(250))
    with pytest.raises(InvalidResult, match=r"`\[250\]` must be a valid integer"):
        numbers.check_result([*range(250), "many"])


def test_a_long_list_in_a_dict_arrives_whole_and_in_its_place():
    @tool(effect="read")
    def report() -> dict: ...

    data = report.check_result({"rows": [Decimal(n) for n in range(250)], "total": 250}).data
    assert list(data.items()) == [("rows", [str(n) for n in range(250)]), ("total", 250)]
