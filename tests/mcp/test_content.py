import base64

import pytest

from tests.pictures import picture, seen
from toolrail.errors import ToolError
from toolrail.tools import Context, InvalidResult


def encoded(data):
    return base64.b64encode(data).decode()


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "shop://note", **fields}}


PNG = {"type": "image", "mimeType": "image/png", "data": encoded(picture())}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([], None),
        ([text("")], None),
        ([text("one")], "one"),
        ([text("one"), text("two")], ["one", "two"]),
        ([resource(text="Call back")], "[shop://note]\nCall back"),
        (
            [resource(blob=encoded("Grüße".encode()), mimeType="text/csv; charset=utf-8")],
            "[shop://note]\nGrüße",
        ),
        (
            [{"type": "resource_link", "name": "Invoice", "uri": "shop://7", "description": "For May"}],
            "[Link to Invoice: shop://7] For May",
        ),
        (
            [{"type": "audio", "mimeType": "audio/wav", "data": encoded(b"RIFF")}],
            "[audio/wav left out. You cannot be shown this kind of data.]",
        ),
        (
            [resource(blob=encoded(b"PK"))],
            "[shop://note (application/octet-stream) left out. You cannot be shown this kind of data.]",
        ),
        ([text("done"), PNG | {"data": "x"}], ["done", "[image/png left out. Its data is not base64.]"]),
        (
            [PNG | {"data": encoded(picture()[:45])}],
            "[image/png left out. The PNG image is damaged or incomplete.]",
        ),
    ],
)
async def test_content_that_is_not_an_image_or_a_pdf_arrives_as_text(shop, content, expected):
    output = await shop.call("reply", {"content": content})
    assert (output.data, output.media) == (expected, [])


async def test_images_and_pdfs_are_attached(shop):
    pdf = resource(blob=encoded(b"%PDF-1.7"), mimeType="application/pdf")
    output = await shop.call("reply", {"content": [text("See:"), PNG, pdf]})
    assert output.data == ["See:", "[image/png attached]", "[application/pdf attached]"]
    image, document = output.media
    assert (seen(image).size, document["source"]["data"]) == ((8, 8), encoded(b"%PDF-1.7"))


async def test_an_error_keeps_its_text_and_its_structured_part(shop):
    reply = {"isError": True, "content": [text("Out of stock"), PNG], "structuredContent": {"left": 0}}
    with pytest.raises(ToolError) as raised:
        await shop.call("reply", reply)
    assert str(raised.value) == '{"left": 0}\nOut of stock\n[image/png left out. An error holds only text.]'


async def test_an_error_is_never_empty(shop):
    with pytest.raises(ToolError, match="gave no reason"):
        await shop.call("reply", {"isError": True})


@pytest.mark.parametrize(
    ("structured", "copies"),
    [
        ({"total": 3}, []),
        ({}, []),
        ({"a": 1, "b": 2}, ['{\n  "b": 2,\n  "a": 1\n}']),
        ({"result": "12"}, ["12"]),
        ({"result": [{"id": 1}, "two"]}, ['{"id": 1}', "two"]),
    ],
)
async def test_a_structured_result_arrives_once(shop, structured, copies):
    reply = {"structuredContent": structured, "content": [text(copy) for copy in copies]}
    assert (await shop.call("reply", reply)).data == structured


async def test_an_output_schema_does_not_cost_the_content_beside_the_structured_result(shop):
    output = await shop.call("total", {"structuredContent": {"total": 3}, "content": [text("A chart"), PNG]})
    assert output.data == [{"total": 3}, "A chart", "[image/png attached]"]
    assert len(output.media) == 1


@pytest.mark.parametrize(
    "reply",
    [
        {"structuredContent": {"total": "three"}},
        {"structuredContent": {"total": "three"}, "content": [PNG]},
        {"content": [text("3")]},
        {"content": [text('{"total": "three"}')]},
    ],
)
async def test_a_call_whose_result_breaks_the_schema_still_returns_since_it_has_happened(shop, reply):
    total = (await shop.tools())["total"]
    value = await total(Context(), reply)
    with pytest.raises(InvalidResult):
        total.check_result(value)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            {"structuredContent": {"total": 3, "at": "2030-01-31T09:30"}},
            {"total": 3, "at": "2030-01-31T09:30"},
        ),
        ({"content": [text('{\n  "total": 3\n}')]}, {"total": 3}),
        ({"content": [text("[Done]"), text('{"total": 3}')]}, [{"total": 3}, "[Done]"]),
    ],
)
async def test_a_time_without_a_zone_and_a_result_in_json_text_are_accepted(shop, reply, expected):
    assert (await shop.call("total", reply)).data == expected
