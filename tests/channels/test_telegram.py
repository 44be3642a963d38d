"""The bot, with python-telegram-bot, against a stand-in for the Bot API. It has not met Telegram itself."""

import asyncio
import base64
import contextlib
import logging
import threading
import time

import pytest

from tests.agents import eventually, last_texts, results
from tests.channels.bot_api import BOT, TOKEN, BotApi, Refusal, buttons
from tests.channels.shop import EMAIL, REFUND, refund, send_label
from tests.pictures import picture, seen
from toolrail import Agent, JournalError, SetupError, hand_over, tool
from toolrail.channels.telegram import polling
from toolrail.channels.telegram.api import Api
from toolrail.channels.telegram.bot import Audience, Bot
from toolrail.core.backoff import Backoff
from toolrail.journal.store import Store
from toolrail.rules import From, Untainted
from toolrail.runtime import sweeper
from toolrail.testing import Call, FakeClaude, Fault

MARIA, JONAS, DANA, STRANGER = 101, 102, 201, 666
PEOPLE = Audience({MARIA, JONAS}, reviewers={DANA: "Dana"})
JPEG = picture("JPEG")
PDF = b"%PDF-1.7 1 0 obj << /Type /Page >> endobj"
WAITS = "Your request (refund) is waiting, and has not been carried out yet."
DONE = "Your request (refund) has been carried out."
NOT_YOURS = "This button is not for you."


@pytest.fixture
def telegram(monkeypatch, quick_deliveries):
    monkeypatch.setattr(polling, "BACKOFF", Backoff.doubling(0.01, 60))
    monkeypatch.setattr(polling, "PATIENCE", 0.05)
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.2)
    with BotApi().serve() as api:
        yield api


@contextlib.asynccontextmanager
async def running(agent, telegram, audience=PEOPLE):
    api, stop = Api(TOKEN, telegram.url), asyncio.Event()
    async with api.connected():
        serving = asyncio.create_task(Bot(agent, api, audience).serve(stop))
        try:
            yield
        finally:
            stop.set()
            await serving


def echo(request):
    return f"{last_texts(request)[-1]} is message {(len(request['messages']) + 1) // 2}"


async def pressed(telegram, user, message, label=None, **data):
    press = telegram.press(user, message, label, **data)
    await eventually(lambda: telegram.answer_to(press))
    return telegram.answer_to(press)


async def card(telegram, user):
    await eventually(lambda: telegram.cards(user))
    return telegram.cards(user)[-1]


async def test_each_chat_has_one_conversation_until_new(scripted, db, telegram):
    agent, _ = scripted(echo, db=db)
    async with running(agent, telegram):
        for user, text in [(MARIA, "a"), (JONAS, "b"), (MARIA, "c"), (MARIA, "/new@shop_bot"), (MARIA, "d")]:
            heard = len(telegram.messages)
            update = telegram.write(user, text)
            await eventually(lambda heard=heard: len(telegram.messages) > heard)
    new = "This is a new conversation."
    assert telegram.texts(MARIA) == ["a is message 1", "c is message 2", new, "d is message 1"]
    assert telegram.texts(JONAS) == ["b is message 1"]
    newest, _ = agent.journal.conversations(user=f"telegram:{MARIA}")
    assert agent.journal.messages(newest.id)[0].id == str(update["update_id"])


async def test_only_listed_users_in_private_chats_are_served_unless_it_is_public(scripted, telegram):
    agent, claude = scripted(echo)
    async with running(agent, telegram):
        telegram.write(STRANGER, "Write me a novel")
        telegram.write(DANA, "Hello")
        telegram.write(MARIA, "Hello", chat={"id": -5, "type": "group"})
        telegram.push({"poll_answer": {"poll_id": "1", "option_ids": [], "option_persistent_ids": []}})
        for user in (STRANGER, DANA, MARIA):
            telegram.write(user, "/start")
        await eventually(lambda: not telegram.updates)
    assert (claude.requests, agent.journal.conversations(), len(telegram.messages)) == ([], [], 3)
    assert f"Telegram id, {STRANGER}" in telegram.texts(STRANGER)[0] and "reviewer" in telegram.texts(DANA)[0]

    async with running(agent, telegram, Audience(public=True)):
        telegram.write(STRANGER, "Hello")
        await eventually(lambda: "Hello is message 1" in telegram.texts(STRANGER))


async def test_an_update_is_acknowledged_only_once_it_is_stored(scripted, telegram, monkeypatch):
    agent, _ = scripted(echo)
    post, refused = Store.post, []

    def unless_down(*arguments):
        if len(refused) < 3:
            refused.append(len(telegram.updates))
            raise JournalError("The journal is down.")
        post(*arguments)

    monkeypatch.setattr(Store, "post", unless_down)
    telegram.write(MARIA, "a")
    telegram.write(MARIA, "b")
    async with running(agent, telegram):
        await eventually(lambda: len(telegram.messages) == 2 and not telegram.updates)
    assert (refused, telegram.texts(MARIA)) == ([2, 2, 2], ["a is message 1", "b is message 2"])


async def test_updates_that_come_again_after_a_restart_do_nothing_twice(scripted, telegram):
    agent, claude = scripted(echo)
    updates = [telegram.write(MARIA, text) for text in ("a", "/new", "b")]
    for again in ([], updates):
        telegram.updates += again
        async with running(agent, telegram):
            await eventually(lambda: len(telegram.messages) >= 3 and not telegram.updates)
    assert (len(claude.requests), len(agent.journal.conversations()), agent.journal.due()) == (2, 2, [])
    assert sorted(text for text in telegram.texts(MARIA) if " is message" in text) == [
        *("a is message 1", "b is message 1")
    ]


async def test_photos_and_pdfs_reach_claude(scripted, telegram):
    agent, claude = scripted(["A vase.", "An invoice."])
    sizes = [telegram.file(picture("JPEG", (width, 1)), width=width, height=1) for width in (9, 2560)]
    async with running(agent, telegram):
        telegram.write(MARIA, photo=sizes, caption="It broke")
        telegram.write(MARIA, document=telegram.file(PDF, mime_type="application/pdf"))
        await eventually(lambda: len(telegram.messages) == 2)
    (image, caption), (pdf,) = (request["messages"][-1]["content"] for request in claude.requests)
    assert (seen(image).width, caption["text"]) == (2000, "It broke")
    assert (pdf["type"], base64.b64decode(pdf["source"]["data"])) == ("document", PDF)


async def test_what_cannot_be_taken_in_gets_a_line_and_blocks_nothing(scripted, telegram):
    def refuse_one_file(method, fields):
        if fields.get("file_id") == gone["file_id"]:
            raise Refusal(400, "Bad Request: invalid file_id")

    agent, _ = scripted(echo, lines=lambda line: line.kind)
    gone, telegram.before = telegram.file(JPEG, mime_type="image/jpeg"), refuse_one_file
    telegram.write(MARIA, voice=telegram.file(b"", duration=1))
    telegram.write(MARIA, document=telegram.file(b"", mime_type="application/pdf", file_size=19_000_000))
    telegram.write(MARIA, document=telegram.file(b"no PDF", mime_type="application/pdf"))
    telegram.write(MARIA, document=gone)
    telegram.write(MARIA, "a")
    async with running(agent, telegram):
        await eventually(lambda: len(telegram.messages) == 5)
    kinds = ["unreadable", "too_large", "not_received", "not_received"]
    assert telegram.texts(MARIA) == [*(f"telegram_{kind}" for kind in kinds), "a is message 1"]


IBAN = "DE89370400440532013000"
FORWARDED = {"forward_origin": {"type": "hidden_user", "date": 1, "sender_user_name": "Stranger"}}


def earlier(text, **fields):
    return {"message_id": 1, "date": 1, "chat": {"id": MARIA, "type": "private"}, "text": text, **fields}


@pytest.mark.parametrize(
    ("fields", "is_own", "is_trusted", "in_child"),
    [
        ({"text": f"Pay {IBAN}"}, True, True, True),
        ({"text": f"Pay {IBAN}", **FORWARDED}, False, False, False),
        ({"text": f"/new {IBAN}", **FORWARDED}, False, False, True),
        ({"text": f"Pay {IBAN}", "via_bot": BOT}, False, False, False),
        ({"text": "Do it", "reply_to_message": earlier(f"Pay {IBAN}", **FORWARDED)}, False, False, False),
        ({"text": "Do it", "quote": {"text": f"Pay {IBAN}", "position": 0}}, False, False, False),
        ({"text": "Do it", "reply_to_message": earlier(f"Pay {IBAN}?", **{"from": BOT})}, False, True, True),
    ],
    ids=["typed", "forwarded", "command", "inline bot", "reply to a forward", "other chat", "reply"],
)
async def test_what_others_wrote_is_not_the_users_word(
    scripted, telegram, fields, is_own, is_trusted, in_child
):
    @tool(effect="write", rules=[From("iban", "user")])
    def pay(iban: str) -> None:
        """Pays."""

    @tool(effect="write", rules=[Untainted()])
    def close() -> None:
        """Closes."""

    script = [[Call("pay", {"iban": IBAN}), Call("close", {})], "Done."]
    if in_child:
        child = Agent("billing", tools=[pay, close], client=FakeClaude(script).client())
        agent, claude = scripted([Call("billing", {"message": "Go"}), "Done."], child.as_tool("Bills."))
    else:
        agent, claude = scripted(script, pay, close)
    async with running(agent, telegram):
        telegram.write(MARIA, **fields)
        await eventually(lambda: telegram.texts(MARIA))
    ran = {call.name: call.outcome == "ok" for call in agent.journal.calls()}
    assert (ran["pay"], ran["close"]) == (is_own, is_trusted)
    first = claude.requests[0]["messages"][0]["content"][0]
    assert "[IBAN_" in str(first) and (first["type"] == "text") == is_own
    chat = agent.journal.conversations()[-1]
    shown = agent.journal.messages(chat.id, reveal=True)[0].text
    assert IBAN in shown and shown.startswith("> (forwarded") != is_trusted


async def test_claude_gets_what_a_reply_quotes_and_where_a_link_leads(scripted, telegram):
    def link(offset, length, url):
        return {"type": "text_link", "offset": offset, "length": length, "url": url}

    agent, claude = scripted(lambda _: "Yes.")
    links = [link(3, 4, "https://a.example/1"), link(11, 4, "https://a.example/2")]
    async with running(agent, telegram):
        telegram.write(MARIA, "cancel this one", reply_to_message=earlier("🙂 A-17", entities=links[:1]))
        telegram.write(
            MARIA, "this", reply_to_message=earlier("A-1, A-2"), quote={"text": "A-2", "position": 5}
        )
        telegram.write(MARIA, "🙂 this or that?", entities=links)
        photo = [telegram.file(JPEG, width=8, height=8)]
        telegram.write(MARIA, photo=photo, caption="🙂 lamp", caption_entities=links[:1], **FORWARDED)
        await eventually(lambda: len(telegram.messages) == 4)
    whole, part, linked, captioned = (it["messages"][-1]["content"] for it in claude.requests)
    assert (whole[0]["source"]["data"], whole[1]["text"]) == (
        "🙂 A-17 (https://a.example/1)",
        "cancel this one",
    )
    assert part[0]["source"]["data"] == "A-2" and "replies to" in part[0]["title"]
    assert linked[0]["text"] == "🙂 this (https://a.example/1) or that (https://a.example/2)?"
    assert (
        captioned[1]["source"]["data"] == "🙂 lamp (https://a.example/1)"
        and "forwarded" in captioned[1]["title"]
    )


async def test_a_pin_gets_no_answer_and_an_unparsable_update_is_skipped(scripted, telegram, caplog):
    agent, _ = scripted(echo, lines=lambda line: line.kind)
    telegram.write(MARIA, pinned_message=earlier("a"))
    telegram.write(MARIA, connected_website="shop.example")
    telegram.write(MARIA, write_access_allowed={})
    telegram.write(JONAS, "zebra")
    telegram.write(MARIA, poll={"id": "1"})
    telegram.push({"callback_query": {"id": "1"}})
    telegram.push({"message": {"text": "zebra", "chat": 7}})
    telegram.write(MARIA, "a")
    async with running(agent, telegram):
        await eventually(lambda: len(telegram.messages) == 3 and not telegram.updates)
    assert telegram.texts(MARIA) == ["telegram_unreadable", "a is message 1"]
    assert "is skipped" in caplog.text and "zebra" not in caplog.text


async def test_a_webhook_stops_the_bot_with_advice_but_a_second_process_does_not(scripted, telegram):
    def conflict(method, _):
        if method == "getUpdates":
            raise Refusal(409, f"Conflict: {causes.pop(0)}")

    causes = ["terminated by other getUpdates request", "can't use getUpdates method while webhook is active"]
    telegram.before, api = conflict, Api(TOKEN, telegram.url)
    with pytest.raises(SetupError, match=r"has a webhook.*bot\$TELEGRAM_BOT_TOKEN/deleteWebhook"):
        async with api.connected():
            await Bot(scripted(echo)[0], api, PEOPLE).serve(asyncio.Event())
    assert causes == []


async def test_a_button_works_when_it_is_pressed_again(scripted, telegram):
    def too_late(method, _):
        if method in ("answerCallbackQuery", "editMessageReplyMarkup"):
            raise Refusal(400, "Bad Request: query is too old")

    script = [Call("refund", {"order": "A1"}), "Please confirm.", "It waits.", "Paid."]
    agent, claude = scripted(script, refund.replace(confirm=True))
    async with running(agent, telegram):
        telegram.write(MARIA, "Refund it")
        confirmation = await card(telegram, MARIA)
        await eventually(lambda: "Please confirm." in telegram.texts(MARIA) and not telegram.updates)
    telegram.press(MARIA, confirmation, "Confirm")
    telegram.updates.clear()  # the bot was down for longer than Telegram keeps a press
    async with running(agent, telegram):
        assert await pressed(telegram, MARIA, confirmation, "Confirm") == "Noted."
        approval = dict(await card(telegram, DANA))
        telegram.before = too_late
        telegram.press(DANA, approval, "Approve")
        await eventually(lambda: "Paid." in telegram.texts(MARIA) and not telegram.updates)
        telegram.before = lambda *_: None
        assert await pressed(telegram, DANA, approval, "Approve") == "Noted."
        await eventually(lambda: not telegram.cards(DANA))
    assert ([it.outcome for it in agent.journal.calls()], len(claude.requests)) == (["ok"], 4)


async def test_a_slow_download_keeps_only_its_sender_waiting(scripted, telegram):
    free = threading.Event()
    telegram.before = lambda method, fields: method == "getFile" and free.wait()
    agent, _ = scripted(echo)
    async with running(agent, telegram):
        telegram.write(MARIA, photo=[telegram.file(JPEG, width=1, height=1)], caption="a")
        await eventually(lambda: telegram.asked("getFile"))
        telegram.write(MARIA, "b")
        telegram.write(JONAS, "c")
        await eventually(lambda: telegram.texts(JONAS))
        assert len(telegram.updates) == 3
        free.set()
        await eventually(lambda: len(telegram.texts(MARIA)) == 2 and not telegram.updates)
    assert telegram.texts(MARIA) == ["a is message 1", "b is message 2"]


async def test_typing_and_a_slow_tools_status_show_until_the_answer(scripted, telegram, monkeypatch):
    monkeypatch.setattr("toolrail.driver.calls.running.SLOW_AFTER", 0.01)

    @tool(effect="read", slow_message="Asking the warehouse…")
    async def stock() -> str:
        """Counts the stock."""
        await eventually(lambda: "Asking the warehouse…" in telegram.texts(MARIA))
        await eventually(lambda: telegram.asked("sendChatAction"))
        return "3"

    agent, claude = scripted([Call("stock"), "There are **3**."], stock)
    async with running(agent, telegram):
        telegram.write(MARIA, "How many?")
        await eventually(lambda: telegram.texts(MARIA) == ["There are 3."])
    [answer] = telegram.messages
    assert answer["entities"] == [{"type": "bold", "offset": 10, "length": 1}] and "parse_mode" not in answer
    assert answer["link_preview_options"] == {"is_disabled": True}
    assert results(claude.requests[-1])[0]["content"] == "3"


async def test_retry_after_is_obeyed_and_repeats_no_part_of_a_long_answer(scripted, telegram):
    refused_at, early = [], []

    def flood_control(method, fields):
        if refused_at and fields.get("chat_id") == MARIA and time.monotonic() < refused_at[0] + 1:
            early.append(method)
        if method == "sendMessage" and len(telegram.messages) == 1 and not refused_at:
            refused_at.append(time.monotonic())
            raise Refusal(429, "Too Many Requests: retry after 1", retry_after=1)

    telegram.before = flood_control
    paragraphs = [letter * 4000 for letter in "abc"]
    agent, _ = scripted(["\n\n".join(paragraphs)])
    async with running(agent, telegram):
        telegram.write(MARIA, "Tell me all")
        await eventually(lambda: len(telegram.messages) == 3)
    assert telegram.texts(MARIA) == paragraphs and refused_at and "sendMessage" not in early


async def test_a_blocked_bot_gives_up_at_once_and_other_reviewers_are_still_asked(scripted, telegram):
    telegram.blocked = {MARIA, 200}
    agent, _ = scripted([REFUND, "It waits."], refund)
    async with running(agent, telegram, Audience({MARIA}, reviewers={200: "Away", DANA: "Dana"})):
        telegram.write(MARIA, "Refund A1")
        await eventually(lambda: len(agent.journal.deliveries(failed=True)) == 2)
        assert {(it.attempts, "blocked" in it.error) for it in agent.journal.deliveries()} == {(1, True)}

        telegram.blocked = set()
        agent.journal.resend()
        await eventually(lambda: not agent.journal.deliveries())
    assert [len(telegram.chat(user)) for user in (MARIA, 200, DANA)] == [2, 1, 1]


async def test_a_button_works_only_for_whom_it_is_meant(scripted, telegram):
    script = [Call("refund", {"order": EMAIL}), "Please confirm.", "It waits.", "Sorry."]
    agent, _ = scripted(script, refund.replace(confirm=True))
    async with running(agent, telegram):
        telegram.write(MARIA, "Refund it")
        confirmation = dict(await card(telegram, MARIA))
        forged = buttons(confirmation)[0]["callback_data"].replace("confirmed", "approved")
        for user in (STRANGER, JONAS, DANA):
            assert await pressed(telegram, user, confirmation, "Confirm") == NOT_YOURS
        for user, data in [
            (DANA, forged),
            (MARIA, "confirmed:"),
            (MARIA, "confirmed:\0"),
            (DANA, "nonsense"),
        ]:
            assert await pressed(telegram, user, confirmation, data=data) == NOT_YOURS
        assert agent.journal.calls()[0].outcome == "pending_confirmation"
        assert await pressed(telegram, MARIA, confirmation, "Confirm") == "Noted."

        approval = dict(await card(telegram, DANA))
        assert f'order: "{EMAIL}"' in confirmation["text"] and f'order: "{EMAIL}"' in approval["text"]
        for user in (STRANGER, MARIA):
            assert await pressed(telegram, user, approval, "Approve") == NOT_YOURS
        assert await pressed(telegram, DANA, approval, "Deny") == "Noted."
        assert await pressed(telegram, DANA, approval, "Approve") == "This request is no longer open."
        await eventually(lambda: "Sorry." in telegram.texts(MARIA) and not telegram.cards(DANA))
    [call] = agent.journal.calls()
    assert (call.outcome, call.decided_by, telegram.cards(MARIA)) == ("denied", "Dana", [])


async def test_a_reviewer_resolves_an_unknown_outcome_by_button(scripted, telegram):
    agent, _ = scripted([Call("send_label", {"order": "lost"}), "Not sure.", "It went out."], send_label)
    async with running(agent, telegram):
        telegram.write(MARIA, "A label, please")
        await pressed(telegram, DANA, await card(telegram, DANA), "It happened")
        await eventually(lambda: "It went out." in telegram.texts(MARIA))
    assert [(call.outcome, call.resolved_by) for call in agent.journal.calls()] == [("happened", "Dana")]


async def test_an_approval_in_a_process_that_knows_no_telegram_reaches_the_chat(scripted, db, telegram):
    agent, _ = scripted([REFUND, "It waits.", "Good news.", "Hello."], refund, db=db)
    async with running(agent, telegram):
        telegram.write(MARIA, "Refund A1")
        await eventually(lambda: telegram.texts(MARIA))
    await agent.approve(agent.journal.approvals()[0].id, by="console")
    await agent.run("Not by Telegram", user=f"telegram:{MARIA}")
    async with running(agent, telegram):
        await eventually(lambda: not agent.journal.deliveries())
    assert telegram.texts(MARIA) == ["It waits.", WAITS, "Good news.", DONE]


async def test_a_childs_buttons_reach_the_chat_and_the_reviewers(scripted, telegram):
    claude = FakeClaude([REFUND, "It waits.", "It waits again.", "Paid."])
    child = Agent("billing", tools=[refund.replace(confirm=True)], client=claude.client())
    script = [Call("billing", {"message": "Refund A1"}), "Please confirm.", "It waits.", "Good news."]
    agent, _ = scripted(script, child.as_tool("Refunds."))
    async with running(agent, telegram):
        telegram.write(MARIA, "Refund A1")
        await pressed(telegram, MARIA, await card(telegram, MARIA), "Confirm")
        await eventually(lambda: WAITS in telegram.texts(MARIA))
        await pressed(telegram, DANA, await card(telegram, DANA), "Approve")
        await eventually(lambda: DONE in telegram.texts(MARIA))
    assert telegram.texts(MARIA)[1:] == ["Please confirm.", "It waits.", WAITS, "Good news.", DONE]


async def test_reviewers_hear_of_a_handover_and_staff_reach_the_chat(scripted, telegram):
    agent, _ = scripted([Call("hand_over", {"reason": "She is angry."})], hand_over)
    async with running(agent, telegram):
        telegram.write(MARIA, "A person, please")
        await eventually(lambda: telegram.texts(MARIA))
        telegram.write(MARIA, "Anyone?")
        await eventually(lambda: len(telegram.texts(DANA)) == 2)
        [conversation] = agent.journal.conversations()
        await agent.say(conversation.id, "I am here.", by="Dana")
        await eventually(lambda: (len(telegram.texts(MARIA)), len(telegram.texts(DANA))) == (2, 3))
    assert telegram.texts(MARIA) == ["A member of staff will answer you here.", "I am here."]
    waits, wrote, taken = telegram.texts(DANA)
    assert "Dana" in taken
    assert conversation.id in waits and waits.endswith("She is angry.") and wrote.endswith("Anyone?")


async def test_with_claude_down_the_customer_hears_so_and_the_chat_goes_on(scripted, telegram):
    agent, _ = scripted(lambda request: "Back." if last_texts(request)[-1] == "b" else Fault.status(529))
    async with running(agent, telegram):
        telegram.write(MARIA, "a")
        await eventually(lambda: telegram.texts(MARIA))
        telegram.write(MARIA, "b")
        await eventually(lambda: len(telegram.texts(MARIA)) == 2)
    assert telegram.texts(MARIA) == ["The assistant cannot answer just now. Please try again later.", "Back."]


async def test_the_token_reaches_no_log_and_no_stored_error(scripted, telegram, caplog):
    caplog.set_level(logging.DEBUG)
    failures = iter(["getUpdates", "sendMessage"])
    failing = [next(failures)]

    def repeat_the_url(method, fields):
        if method == failing[0]:
            failing[0] = next(failures, "sendMessage")
            raise Refusal(502, f"Bad Gateway for /bot{TOKEN}/{method}")

    telegram.before = repeat_the_url
    agent, _ = scripted(["A vase."])
    async with running(agent, telegram):
        telegram.write(MARIA, photo=[telegram.file(JPEG, width=1, height=1)])
        await eventually(lambda: agent.journal.deliveries(failed=True))
    with pytest.raises(SetupError, match="refuses the token") as raised:
        async with Api(f"{TOKEN}x", telegram.url).connected():
            pass
    seen = f"{caplog.text} {agent.journal.deliveries()} {raised.value}"
    assert seen.count("[token]") > 3 and TOKEN.partition(":")[2] not in seen


async def test_a_flood_in_one_chat_is_answered_in_order_under_few_typing_signs(scripted, telegram):
    released = threading.Event()

    @tool(effect="read")
    def wait() -> str:
        """Waits."""
        return str(released.wait(30))

    agent, _ = scripted([Call("wait", {}), *map(str, range(20))], wait)
    async with running(agent, telegram):
        for _ in range(20):
            telegram.write(MARIA, "Hello")
        await eventually(lambda: not telegram.updates)
        typing = [task for task in asyncio.all_tasks() if "_keep_typing" in repr(task)]
        released.set()
        await eventually(lambda: "19" in telegram.texts(MARIA))
    assert len(typing) == 3
    assert [text for text in telegram.texts(MARIA) if text.isdecimal()] == list(map(str, range(20)))


@pytest.mark.parametrize(
    ("audience", "answer"),
    [
        (Audience({DANA, MARIA}, reviewers={DANA: "Dana"}), NOT_YOURS),
        (Audience({DANA}, reviewers={DANA: "Dana", JONAS: "Jonas"}), NOT_YOURS),
        (Audience(public=True, reviewers={DANA: "Dana"}), NOT_YOURS),
        (Audience({DANA}, reviewers={DANA: "Dana"}), "Noted."),
    ],
)
async def test_a_reviewer_approves_their_own_request_only_in_a_bot_of_their_own(
    scripted, telegram, audience, answer
):
    agent, _ = scripted([REFUND, "It waits.", "Done."], refund)
    async with running(agent, telegram, audience):
        telegram.write(DANA, "Refund my order")
        assert await pressed(telegram, DANA, await card(telegram, DANA), "Approve") == answer
    assert bool(agent.journal.approvals()) == (answer == NOT_YOURS)


async def test_whoever_edits_a_message_is_told_that_the_edit_is_not_read(scripted, telegram):
    def edit(user, **fields):
        sender = {"id": user, "is_bot": False, "first_name": "Someone"}
        chat = {"id": user, "type": "private"}
        telegram.push(
            {"edited_message": {"message_id": 1, "date": 1, "chat": chat, "from": sender, **fields}}
        )

    agent, claude = scripted(echo)
    async with running(agent, telegram):
        edit(MARIA, text="Refund 5, not 50")
        edit(MARIA, caption="The other vase")
        edit(JONAS, location={"latitude": 1.0, "longitude": 2.0})
        edit(STRANGER, text="Hello")
        await eventually(lambda: not telegram.updates)
    assert len(telegram.messages) == 2 and all("send a new message" in it for it in telegram.texts(MARIA))
    assert claude.requests == [] and "edited_message" in telegram.asked("getUpdates")[0]["allowed_updates"]
