"""One sender's unanswered messages are bounded, so they never use up the room that all share."""

import asyncio

import pytest

from tests.agents import eventually
from tests.server import counter
from tests.server.test_web_chat import YES, interrupt, opened
from toolrail.internals import host
from toolrail.server.app import service_of
from toolrail.testing import FakeClaude


async def by_ticket(site):
    page = await opened(site, conversation="c")
    return lambda: page.post("Hello")


async def by_the_api(site):
    return lambda: site.post("Hello", conversation="c")


async def by_the_chat_page(site):
    client, csrf = await site.signed_in("application")
    form = {"csrf": csrf, "user": "cust-1", "conversation": "c", "message": "Hello"}
    return lambda: client.post("/chat", data=form, headers={"accept": "text/event-stream"})


async def flood(send, count, *, refused):
    """Sends them all at once. Returns the requests that still wait once so many have been refused."""
    requests = [asyncio.create_task(send()) for _ in range(count)]
    await eventually(lambda: sum(it.done() for it in requests) >= refused)
    assert [it.result().status_code for it in requests if it.done()] == [429] * refused
    return [it for it in requests if not it.done()]


async def assert_all_are_answered(waiting, desk):
    desk.release()
    assert {it.status_code for it in await asyncio.gather(*waiting)} == {200}


@pytest.mark.parametrize("way_in", [by_ticket, by_the_api, by_the_chat_page])
async def test_a_flood_in_one_conversation_leaves_room_for_everyone_else(serve, agent, desk, way_in):
    site = await serve(agent, max_runs=30)
    await site.stream("ship", conversation="c", until="call_started")
    waiting = await flood(await way_in(site), 40, refused=31)

    assert (await site.send("Hello", user="cust-2"))["text"] == "Noted."
    assert (await site.send("Hello", conversation="another"))["text"] == "Noted."
    await assert_all_are_answered(waiting, desk)
    assert len([it for it in agent.journal.messages("c") if it.role == "user"]) == 10
    assert (await site.send("Hello", conversation="c"))["text"] == "Noted."


@pytest.mark.parametrize(("max_runs", "share"), [(1000, 20), (6, 3)])
async def test_a_user_with_many_conversations_has_a_bound_too(serve, agent, desk, max_runs, share):
    site = await serve(agent, max_runs=max_runs)
    waiting = await flood(lambda: site.post("ship"), share + 5, refused=5)
    assert (await site.send("Hello", user="cust-2"))["text"] == "Noted."
    await assert_all_are_answered(waiting, desk)


async def test_senders_with_no_user_do_not_share_one_bound(serve, agent, desk):
    site = await serve(agent, max_runs=4)
    for _ in range(3):
        await site.stream("ship", user=None, until="call_started")
    assert (await site.send("Hello", user=None))["text"] == "Noted."


async def test_outside_events_have_a_bound_of_their_own_which_a_customer_cannot_use_up(site, desk):
    await site.stream("ship", conversation="c", until="call_started")
    waiting = await flood(await by_the_api(site), 10, refused=1)
    event = {"data": {"parcel": "lost"}}
    waiting += await flood(
        lambda: site.application.post("/v1/conversations/c/notify", json=event), 12, refused=2
    )
    await assert_all_are_answered(waiting, desk)


async def test_answers_to_confirmations_take_no_room_from_others(serve, tmp_path):
    agent = counter.build(tmp_path, client=FakeClaude(counter.answer).client())
    site = await serve(agent, max_runs=1)
    page = await opened(site, conversation="c")
    asked = interrupt(await page.run("redirect the office"))
    async with host(agent)._drivers.locks.ticket("c") as in_other_hands:
        await in_other_hands.acquire()
        answering = asyncio.create_task(page.post(resume=[asked | YES]))
        await eventually(lambda: service_of(site.app)._running)
        assert (await site.post("hello", user="cust-2")).status_code == 200
    assert (await answering).status_code == 200
