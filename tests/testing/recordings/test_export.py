import base64
import json
import re
import uuid

import phonenumbers
import pytest
from stdnum import iban, luhn

from tests.pictures import picture
from tests.testing.recordings.shop import (
    LOOKUP,
    MAIL,
    REFUND,
    TICKET,
    USER,
    recorded,
    recording_of,
    say,
    shop,
)
from toolrail import tool
from toolrail.errors import AccessError
from toolrail.privacy import Redactor
from toolrail.testing import Call, Reply
from toolrail.testing.recordings.export import export_consented
from toolrail.testing.recordings.standins import stand_in


async def test_only_consented_conversations_are_exported(db):
    async with shop(["One.", "Two.", "Three.", "Four.", "Five."], db=db) as agent:
        await say(agent, "yes", conversation="yes")
        await say(agent, "no", conversation="no", consent=None)
        await say(agent, "erased", conversation="erased")
        await say(agent, "withdrawn", conversation="withdrawn")
        await say(agent, "stop that", conversation="withdrawn", consent=False)
        agent.journal.erase(conversation="erased")

        assert recording_of(agent).turns[0].message == "yes"
        [erased] = (it.id for it in agent.journal.conversations() if it.erased)
        for id in ("no", erased, "withdrawn"):
            with pytest.raises(AccessError, match=id):
                export_consented(agent.journal, Redactor(), ids=[id])


@pytest.mark.parametrize("redact", [True, False])
async def test_nothing_personal_is_left(redact):
    private = Reply([f"Hello {USER}, or 202-456-1111?", LOOKUP], thinking="A private thought.")
    script = [private, MAIL, REFUND, "It waits, see chat-of-erika.", "Declined."]
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture()).decode()},
    }
    text = f"I am {USER}, card 4242 4242 4242 4242, IBAN DE89 3704 0044 0532 0130 00, ERIKA@muster.test"
    async with shop(script, redact=redact) as agent:
        result = await say(agent, [{"type": "text", "text": text}, image], conversation="chat-of-erika")
        await agent.deny(result.approvals[0].id, by="olga", reason="Ask boss@shop.test")
        written = recording_of(agent).model_dump_json().lower()

    for value in (
        "4711",
        "4242",
        "3704",
        "456-1111",
        "muster.test",
        "boss",
        "olga",
        "of-erika",
        "c2vj",
        "thought",
    ):
        assert value not in written
    assert not re.search(r"\[(email|phone|card|iban|name)_", written)
    assert ("erika muster" in written) == (not redact)  # marks are only read by an agent that redacts


@pytest.mark.parametrize("redact", [True, False])
@pytest.mark.parametrize(
    "holder",
    [
        {"api_key": "sk_live_Qw7Zp2"},
        {"headers": {"Authorization": "Bearer Qw7Zp2.abc"}},
        {"accounts": [{"refreshTokens": ["Qw7Zp2-def"]}]},
    ],
)
async def test_a_credential_in_data_or_a_result_gets_a_stand_in(scripted, holder, redact):
    @tool(effect="read")
    def connect() -> dict:
        return {**holder, "max_tokens": 5, "sort_key": "date"}

    for data, script in ((holder, ["Hello."]), (None, [Call("connect"), f"It is {holder}."])):
        agent, _ = scripted(script, connect, redact=redact, db=":memory:")
        await agent.run("Hi", data=data, consent=True)
        recording = recording_of(agent)
        assert "Qw7Zp2" not in recording.model_dump_json()
    assert recording.turns[0].calls[0].result.items() > {"max_tokens": 5, "sort_key": "date"}.items()


async def test_a_value_has_one_stand_in_that_fits_the_schemas():
    recording = await recorded([LOOKUP, TICKET, MAIL, "Done, Erika Muster."])
    lookup, ticket, mail = recording.turns[0].calls
    assert lookup.result == {
        "id": "ORD-088412",
        "customer_id": "cus_9999",
        "name": "Sample name A",
        "email": "person1@example.com",
        "status": "shipped",
    }
    assert recording.user == ticket.arguments["customer_id"] == "cus_9999"
    assert mail.arguments["to"] == "person1@example.com"
    assert recording.turns[0].replies[-1].text == "Done, Sample name A."


async def test_a_short_numeric_user_id_goes_but_equal_amounts_stay():
    @tool(effect="read")
    def lookup_order(order_id: str) -> dict:
        """Gets one order."""
        return {"customer_id": 42, "total": 42}

    async with shop([LOOKUP, "You paid 42."], instead=[lookup_order]) as agent:
        await say(agent, "I am customer #42", user="42")
        [turn] = recording_of(agent).turns
    assert (turn.message, turn.replies[-1].text) == ("I am customer #99", "You paid 42.")
    assert turn.calls[0].result == {"customer_id": 99, "total": 42}


async def test_a_user_id_that_is_an_address_has_that_addresss_stand_in():
    async with shop([LOOKUP, "Hi."]) as agent:
        await say(agent, user="erika@muster.test")
        recording = recording_of(agent)
    assert recording.user == recording.turns[0].calls[0].result["email"] == "person1@example.com"


async def test_the_shops_own_address_stays():
    recording = await recorded(["Write to help@shop.test."], system="Our address is help@shop.test.")
    assert recording.turns[0].replies[0].text == "Write to help@shop.test."


async def test_an_exceptions_text_is_not_recorded():
    recording = await recorded([Call("send_email", {"to": "a@b.test", "body": "crash"}), "Hm."])
    assert recording.turns[0].calls[0].outcome == "unknown"
    assert "hunter2" not in recording.model_dump_json()


async def test_file_names_are_stable_and_say_nothing_of_the_id():
    async with shop(["One.", "Two."]) as agent:
        await say(agent, conversation="../../erika")
        [name] = export_consented(agent.journal, Redactor())
        await say(agent, conversation="../../erika")
        assert list(export_consented(agent.journal, Redactor())) == [name]
    assert re.fullmatch(r"support-[0-9a-f]{12}\.json", name)


async def test_history_is_kept_as_text():
    history = [
        {"role": "user", "content": "I am kim@home.test"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {"n": 1}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "none"}]},
    ]
    async with shop(["Hi."]) as agent:
        await say(agent, history=history)
        assert [earlier.content for earlier in recording_of(agent).history] == [
            "I am person1@example.com",
            f"[Called find with {json.dumps({'n': 1})}]",
            "[Result: none]",
        ]


@pytest.mark.parametrize("number", [1, 7, 123])
def test_stand_ins_pass_real_checks(number):
    for real in ("+49 30 1234567", "+1 (415) 867-5309", "+33612345678", "+39 02 3661 8300"):
        fake = phonenumbers.parse(stand_in("phone", real, number))
        assert phonenumbers.is_valid_number(fake)
        assert fake.country_code == phonenumbers.parse(real).country_code
    for real in ("DE89 3704 0044 0532 0130 00", "GB29NWBK60161331926819"):
        assert iban.is_valid(stand_in("iban", real, number))
    assert luhn.is_valid(stand_in("card", "378282246310005", number))


@pytest.mark.parametrize(
    ("kind", "real", "fake"),
    [
        ("phone", "(415) 867-5309", "(202) 555-0102"),
        ("card", "4242-4242-4242-4242", "4000-0000-0000-0028"),
        ("member", "M-204816", "M-999998"),
        ("user", "mia_li_3668", "xxx_xx_9998"),
        ("born", "1990-04-05", "2000-01-03"),
        ("address", "CA", "XB"),
        ("name", "Müller", "Sample name B"),
    ],
)
def test_stand_ins_keep_the_layout(kind, real, fake):
    assert stand_in(kind, real, 2) == fake


def test_a_uuid_stays_one():
    assert uuid.UUID(stand_in("user", "3f2b8c1e-7d4a-4b6f-9e21-0c5d8a7b6e43", 1)).version == 4
