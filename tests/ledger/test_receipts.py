"""What the customer is told of a side effect, and the checks on what Claude tells them."""

import pytest

from tests.ledger.shop import euros, quoted, refund, refunding
from toolrail import Limits, ModelError, Quote, ToolError
from toolrail.events import TextDelta
from toolrail.testing import Call, Fault, Reply

DONE = "Your request has been carried out: Refund order A (you get 20.00 EUR)"
TASK = Call("billing", {"message": "Refund it"})


@pytest.fixture(autouse=True)
def prices(shop):
    shop.prices = {"A": euros(20), "B": euros(5)}


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize(
    ("options", "call", "state", "notice"),
    [
        ({}, refunding("A"), "done", None),
        ({"approval": True}, refunding("A"), "waiting", "is waiting, and has not been carried out yet"),
        ({"confirm": True}, refunding("A"), "waiting", "needs your confirmation"),
        ({}, refunding("A", reason="later"), "waiting", "is not finished yet"),
        ({}, refunding("A", reason="lost"), "in_doubt", "not certain whether it went through"),
        ({}, refunding("A", reason="refused"), "not_done", "could not be carried out: Refund order A"),
        ({}, refunding("X"), "not_done", "Your request (refund) could not be carried out."),
    ],
)
async def test_the_receipt_stands_beside_whatever_claude_says(shop, in_child, options, call, state, notice):
    tool = quoted.replace(**options)
    shop.deploy(shop.child(tool) if in_child else tool)
    result = await shop.ask(*[TASK] * in_child, call, "It is paid.", "It is paid.")
    assert [(it.tool, it.state) for it in result.receipts] == [("refund", state)]
    assert notice in result.notice if notice else (result.notice, result.receipts[0].text) == (None, DONE)


async def test_a_childs_approved_call_has_its_receipt_in_the_parents_result(shop):
    agent = shop.deploy(shop.child(quoted.replace(approval=True)))
    [approval] = (await shop.ask(TASK, refunding("A"))).approvals
    assert [(it.text, it.pays) for it in (await agent.approve(approval.id, by="lea")).receipts] == [
        (DONE, euros(20))
    ]


async def test_a_refused_call_that_claude_corrected_has_no_receipt(shop):
    shop.deploy(quoted)
    assert [it.state for it in (await shop.ask(refunding("X"), refunding("A"))).receipts] == ["done"]
    assert [it.state for it in (await shop.ask([refunding("X"), refunding("B")])).receipts] == [
        "not_done",
        "done",
    ]


async def test_nobody_is_told_to_try_again_what_was_paid(shop, monkeypatch):
    shop.deploy(quoted, limits=Limits(iterations=1))
    cut = await shop.ask(refunding("A"), Reply("", stop_reason="refusal"))
    assert cut.notice.startswith(DONE) and "again" not in cut.notice
    with pytest.raises(ModelError) as raised:
        await shop.ask(refunding("A"), Fault.status(401))
    assert raised.value.notice == f"{DONE}\nThe assistant cannot answer just now."


async def test_each_customer_is_told_in_their_language_and_deliveries_have_the_receipts(shop):
    def in_german(line):
        return (
            f"{line.user}: {line.facts['quote'].pays} erstattet" if line.data == {"language": "de"} else None
        )

    heard = []
    agent = shop.deploy(quoted, lines=in_german, deliver=[heard.append])
    result = await shop.ask(refunding("A"), "Erledigt.", data={"language": "de"})
    await agent.deliver_due()
    assert [(it.text, list(it.receipts)) for it in heard] == [("Erledigt.", result.receipts)]
    assert result.receipts[0].text == "kim: 20.00 EUR erstattet"


async def test_staff_are_told_of_a_receipt_with_other_money(shop):
    heard = []
    agent = shop.deploy(
        quoted.replace(receipt=lambda *_: Quote("Refunded", pays=euros(25))), deliver=[heard.append]
    )
    assert (await shop.ask(refunding("A"))).receipts[0].pays == euros(25)
    await agent.deliver_due()
    [alert] = [it for it in heard if it.kind == "alert"]
    assert "25.00 EUR" in alert.text and "20.00 EUR" in alert.text


@pytest.mark.parametrize("delivers", [False, True])
@pytest.mark.parametrize("receipt", [lambda *_: Quote("Refunded", pays=euros(25)), lambda *_: 1 / 0])
async def test_a_receipt_that_differs_or_fails_is_never_silent(shop, caplog, receipt, delivers):
    heard = []
    agent = shop.deploy(quoted.replace(receipt=receipt), deliver=[heard.append] * delivers)
    [call] = (await shop.ask(refunding("A"))).calls
    [warning] = [
        it.getMessage() for it in caplog.records if it.levelname == "WARNING" and call.id in it.getMessage()
    ]
    if delivers:
        await agent.deliver_due()
        assert [it.text for it in heard if it.kind == "alert"] == [warning]


@pytest.mark.parametrize("happened", [False, True])
async def test_a_receipt_that_comes_after_a_persons_finding_corrects_the_ledger(shop, happened):
    agent = shop.deploy(quoted.replace(receipt=lambda *_: Quote("Refunded", pays=euros(25))))
    [call] = (await shop.ask(refunding("A", reason="lost"))).calls
    [found] = (await agent.resolve(call.id, happened=happened, by="lea")).receipts
    assert (found.state, found.pays) == ("done" if happened else "not_done", euros(20))
    await agent.complete(call.id, result="paid")
    await agent.resolve(call.id, happened=True, by="lea")
    assert [(it.state, it.pays) for it in agent.journal.ledger()] == [("done", euros(25))]


@pytest.mark.parametrize("conversation", ["first", "second"])
async def test_a_repeat_of_a_call_in_doubt_is_not_told_as_a_failure(shop, conversation):
    shop.deploy(quoted)
    await shop.ask(call := refunding("A", reason="lost"), conversation="first")
    assert "may have gone through" in (await shop.ask(call, conversation=conversation)).notice


async def says(shop, *replies):
    """The result, and all that was streamed, delivered and listed as said."""
    streamed, heard = [], []
    shop.agent = agent = shop.agent.replace(deliver=[heard.append])
    async with agent:
        result = await shop.ask(*replies, on_event=streamed.append)
    listed = [it.text for it in agent.journal.messages(result.conversation)[1:]]
    assert "".join(it.text for it in streamed if isinstance(it, TextDelta)) == "".join(listed)
    assert result.replies == listed
    return result, [it.text for it in heard]


async def test_a_reply_with_amounts_that_did_not_move_goes_back_once(shop):
    shop.deploy(quoted)
    result, heard = await says(shop, refunding("A"), "You get 200 €.", "Sie erhalten 20,00 €.")
    assert (heard, result.notice) == (["Sie erhalten 20,00 €."], None)
    assert "pays 20.00 EUR" in shop.told
    result, heard = await says(shop, refunding("A"), "You get 200 €.", "You get 300 €.")
    assert (heard, result.notice) == (["You get 300 €."], DONE)


def no_promises(ctx, text):
    if "promise" in text:
        raise ToolError("Make no promises.")
    return {"none": None}.get(text, 1 / len(text.strip("!")))


@pytest.mark.parametrize("draft", ["I promise.", "none", "!", ["I promise.", refunding("B")]])
async def test_a_dropped_draft_reaches_nobody_and_its_calls_do_not_run(shop, draft):
    shop.deploy(refund, check_reply=no_promises)
    result, heard = await says(shop, draft, "We will see.")
    assert (result.text, heard, shop.paid) == ("We will see.", ["We will see."], [])
    assert ("Make no promises." in shop.told) == ("promise" in str(draft))


async def test_after_three_dropped_drafts_the_customer_gets_the_receipts(shop):
    shop.deploy(quoted, check_reply=no_promises)
    result, heard = await says(shop, refunding("A"), *["I promise."] * 3)
    assert (result.text, result.notice, heard) == ("", DONE, [DONE])
    result, heard = await says(shop, *["I promise."] * 3)
    assert heard == [result.notice] == ["The answer could not be completed. Please try again."]
