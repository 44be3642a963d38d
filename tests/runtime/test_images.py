"""Images, wherever they come from."""

import base64
import random
import struct
import threading
import zlib

import PIL.Image
import pytest

from tests.pictures import picture, seen
from toolrail import ConflictError, Image, SetupError, tool
from toolrail.testing import Call
from toolrail.tools import images

HOME = "12 Garden Lane"


def on_its_side(format, size):
    """As a phone stores a photo that was taken upright."""
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010E] = 6, HOME
    return picture(format, size, exif=exif, comment=HOME, xmp=HOME.encode()) + HOME.encode()


def block(data):
    source = {"type": "base64", "media_type": "image/jpeg", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def images_in(value):
    if isinstance(value, dict):
        return [value] if value.get("type") == "image" else images_in(list(value.values()))
    return [it for item in value for it in images_in(item)] if isinstance(value, list) else []


def claiming(data, width, height):
    """A small PNG or JPEG whose header gives another size."""
    if data.startswith(b"\x89PNG"):
        header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
        return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    return data.replace(b"\x08\0\x08\0\x08\x03", b"\x08" + struct.pack(">HH", height, width) + b"\x03")


@pytest.fixture
def sent(scripted):
    async def send(data):
        agent, claude = scripted(["Seen."])
        await agent.run(Image(data, "image/jpeg"))
        return images_in(claude.requests[0])[0]

    return send


@pytest.mark.parametrize(
    ("format", "size"), [("JPEG", (4000, 3000)), ("PNG", (2400, 60)), ("WEBP", (40, 30))]
)
async def test_a_photo_arrives_upright_scaled_and_without_metadata(sent, format, size):
    arrived = await sent(on_its_side(format, size))
    image, scale = seen(arrived), min(2000 / size[0], 1)
    assert image.size == (size[1] * scale, size[0] * scale)
    assert image.get_format_mimetype() == arrived["source"]["media_type"]
    assert not image.getexif() and HOME.encode() not in base64.b64decode(arrived["source"]["data"])


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (picture("JPEG", mode="CMYK", colour=(0, 0, 0, 255)), (0, 0, 0, 255)),
        (picture("PNG", mode="I;16", colour=0x8000), (128, 128, 128, 255)),
        (picture("GIF", mode="P", colour=(0, 0, 255)), (0, 0, 255, 255)),
        (picture("PNG", mode="RGBA", colour=(0, 0, 0, 0)), (0, 0, 0, 0)),
        (picture("BMP"), (255, 0, 0, 255)),
        (picture("AVIF", colour="white"), (255, 255, 255, 255)),
        (picture("JPEG", colour="white", exif=b"Exif\0\0damaged"), (255, 255, 255, 255)),
    ],
    ids=["cmyk", "16 bits", "palette", "clear", "bmp", "avif", "bad exif"],
)
async def test_every_kind_keeps_its_colours(sent, data, colour):
    assert seen(await sent(data)).convert("RGBA").getpixel((0, 0)) == colour


async def test_the_largest_photo_of_a_phone_and_the_busiest_image_fit_the_api(sent):
    assert seen(await sent(claiming(picture("JPEG"), 16_320, 12_240))).size == (2000, 1500)
    noise = PIL.Image.frombytes("RGB", (2000, 2000), random.Random(0).randbytes(12_000_000))
    assert len((await sent(picture("BMP", noise.size)[:54] + noise.tobytes()))["source"]["data"]) < 5_000_000


async def test_it_is_redrawn_once_and_off_the_event_loop_wherever_it_comes_from(scripted, monkeypatch):
    photo, threads, redrawn = on_its_side("JPEG", (40, 30)), [], images.redrawn
    monkeypatch.setattr(images, "redrawn", lambda it: threads.append(threading.get_ident()) or redrawn(it))

    @tool(effect="read")
    async def look():
        """Looks."""
        return Image(photo, "image/jpeg")

    result = {"type": "tool_result", "tool_use_id": "t", "content": [block(photo)]}
    history = [
        {"role": "user", "content": [block(photo)]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}}]},
        {"role": "user", "content": [result]},
    ]
    document = {"type": "document", "source": {"type": "content", "content": [block(photo)]}}
    agent, claude = scripted([Call("look", {}), "Seen."], look)
    await agent.run([Image(photo, "image/jpeg"), block(photo), document], history=history)
    assert [seen(it).size for it in images_in(claude.requests[-1])] == [(30, 40)] * 6
    assert len(threads) == 6 and threading.get_ident() not in threads


async def test_a_repeat_is_known_by_the_photo_as_it_was_sent(scripted, monkeypatch):
    agent, claude = scripted(["Seen."])
    photo, ids = picture("JPEG"), {"conversation": "c", "message_id": "m"}
    await agent.run([Image(photo, "image/jpeg"), "Look"], **ids)
    monkeypatch.setattr(images, "SIDE", 4)  # another release draws it differently
    for again in (Image(photo, "image/jpeg"), block(photo)):
        assert (await agent.run([again, "Look"], **ids)).text == "Seen."
    with pytest.raises(ConflictError):
        await agent.run([Image(picture("JPEG", colour="blue"), "image/jpeg"), "Look"], **ids)
    assert len(claude.requests) == 1


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (claiming(picture("PNG"), 30_000, 30_000), "30,000 by 30,000 pixels.*64 megapixels"),
        (claiming(picture("PNG"), 1, 60_000_000), "65,535 pixels a side"),
        (claiming(picture("JPEG"), 60_000, 60_000), "256 megapixels"),
        (claiming(picture("JPEG", progressive=True), 16_000, 12_000), "64 megapixels"),
        (picture("JPEG", progressive=True) + b"\xff\xda" * 100, "100 scans"),
        (picture("JPEG", (800, 800))[:2000], "damaged or incomplete"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC, to JPEG"),
    ],
    ids=["png", "thin", "jpeg", "progressive", "scans", "cut", "heic"],
)
async def test_what_is_past_a_limit_or_unreadable_is_refused_by_name(scripted, data, words):
    agent, claude = scripted([])
    with pytest.raises(SetupError, match=f"The message cannot be sent.*{words}"):
        await agent.run(Image(data, "image/png"))
    with pytest.raises(SetupError, match=f"Message 1 of `history`.*{words}"):
        await agent.run("Hi", history=[{"role": "user", "content": [block(data)]}])
    assert (claude.requests, agent.journal.conversations()) == ([], [])
