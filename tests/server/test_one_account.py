"""The command line, the HTTP API and the console read the same conversation in the same way."""

import asyncio
import json
import sys

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.test_console import words_of
from toolrail.internals import host
from toolrail.runtime import intake

STOP = "STOP, I found the parcel"


async def command(folder, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "toolrail", *arguments, "--db", folder / "journal.db"),
        stdout=asyncio.subprocess.PIPE,
    )
    return (await process.communicate())[0].decode()


async def test_a_message_sent_while_claude_replies_is_shown_to_every_reviewer(serve, tmp_path):
    asked, written = asyncio.Event(), asyncio.Event()

    async def slow(request):
        asked.set()
        await written.wait()
        return desks.answer(request)

    agent = desks.build(tmp_path, script=slow)
    site = await serve(agent)
    first = asyncio.create_task(site.send("refund lost", conversation="c"))
    await asked.wait()
    second = asyncio.create_task(site.send(STOP, conversation="c"))
    await eventually(lambda: len(host(agent).store.snapshot("c").mail) == 1)
    written.set()
    await asyncio.gather(first, second)

    [item] = (await site.reviewer.get("/v1/approvals")).json()["approvals"]
    assert [said["text"] for said in item["messages_since"] if said["role"] == "user"] == [STOP]
    assert json.loads(await command(tmp_path, "approvals", "--json"))["written_since"] == [STOP]
    browser, _ = await site.signed_in("reviewer")
    assert STOP in words_of(await browser.get("/"))

    told = (await site.application.get("/v1/conversations/c?user=cust-1")).json()
    page, printed = (
        words_of(await browser.get("/timeline?conversation=c")),
        await command(tmp_path, "show", "c"),
    )
    assert len(told["messages"]) == 4
    assert all(said["text"] in page and said["text"] in printed for said in told["messages"])


async def test_nothing_is_at_work_once_a_clients_call_is_denied(site, agent, tmp_path):
    request = intake.direct_call("refund", {"amount": "5", "note": "x"}, user="cust-1", conversation="c")
    call = await host(agent).call(request)
    await site.reviewer.post(f"/v1/approvals/{call.id}/deny", json={})

    told = (await site.application.get("/v1/conversations/c?user=cust-1")).json()
    assert (told["working"], told["approvals"]) == (False, [])
    browser, _ = await site.signed_in("reviewer")
    assert "Denied by rita" in words_of(await browser.get("/timeline?conversation=c"))
    assert "denied by rita" in await command(tmp_path, "show", "c")
