import json
import re
import tempfile
from collections import Counter
from functools import partial

import pytest

from tests.demo.mailbox import mail_server
from tests.pictures import picture
from toolrail import Image, Journal
from toolrail.cli import serve
from toolrail.cli.demo import script
from toolrail.journal.store import Store
from toolrail.testing import Call, FakeClaude


def test_the_demo_runs_again_and_again_and_leaves_nothing(toolrail, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TOOLRAIL_DB", "mine.db")
    for _ in range(2):
        code, out, err = toolrail("demo")
        assert (code, err) == (0, "") and out.startswith("The model's side is scripted, not Claude")
        steps = [
            "-> lookup_order",
            "-> lookup_customer",
            "<- lookup_",
            "create_ticket invalid_arguments",
            "create_ticket ok",
            "To: erika@example.org",
            " 0.00 of 89.90 EUR refunded",
            "create_refund ok",
            "create_refund has run once",
            "change_address vetoed",
            "Send future parcels to 7 Sample Square, Exampleton",
            "change_address ok",
            "The audit trail",
        ]
        places = [out.index(step) for step in steps]
        assert places == sorted(places) and out.count("89.90 of 89.90 EUR refunded") == 2
    assert list(tmp_path.iterdir()) == []


def test_the_email_goes_out_over_smtp_and_no_request_holds_its_address(toolrail, monkeypatch):
    fake = FakeClaude(script.answer)
    with fake.serve() as url, mail_server(monkeypatch) as smtp:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        assert "create_refund has run once" in toolrail("demo").out
    [envelope] = smtp.envelopes
    assert envelope.rcpt_tos == ["erika@example.org"] and b"Dear Erika Mustermann" in envelope.content
    assert len(fake.requests) == 11 and not re.search("(?i)erika|mustermann", json.dumps(fake.requests))


def test_a_kept_demo_can_be_read_and_is_not_overwritten(toolrail):
    assert toolrail("demo", "--keep", "kept").code == 0
    assert "Total: 9 calls" in toolrail("show", "--db", "kept/toolrail.db").out
    code, _, err = toolrail("demo", "--keep", "kept")
    assert code == 2 and "kept is in use" in err


def test_with_a_key_it_asks_the_server_and_takes_any_message(toolrail, monkeypatch):
    fake = FakeClaude([Call("search_orders"), "Three so far."])
    with fake.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        code, out, _ = toolrail("demo", "How many have I placed?")
        assert "scripted" in toolrail("demo", "Hi", "--scripted").out
    assert code == 0 and "scripted" not in out and "Three so far." in out
    assert len(fake.requests) == 2 and "How many have I placed?" in str(fake.requests[0])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Hello?", "I am a script"),
        ("Show my orders", "Order ORD-071203 (Set of six glasses) is delivered. 6.00 of 36.00 EUR"),
        ("Where is my tablecloth?", "The tracking number is PKG-3M8Q1."),
        ("where's my last order", "ORD-090177 (Linen tablecloth) is shipped"),
        ("Where is my order?", "Which order do you mean?"),
        ("Where is ord-089020?", "You have no order ORD-089020."),
        ("Where is ORD-12?", "that did not work"),
        ("Refund €89,90 for the lamp", "refund of 89.90 EUR has not been paid yet"),
        ("Refund the glasses", "refund of 30.00 EUR"),
        ("Refund 500 euros for the lamp", "only in full, which is 89.90 EUR"),
        ("Email me the status of ORD-090177", "to e***@example.org"),
        ("What address do you have for me?", "e***@example.org"),
    ],
)
def test_the_script_answers_from_real_results(support, message, expected):
    agent, _ = support(script.answer, db=":memory:")
    assert expected in agent.run_sync(message, user="CUST-00123").text


@pytest.mark.parametrize(
    ("messages", "refunds", "says"),
    [
        (["Refund 10 for the tablecloth"], [], "only in full"),
        (["Can I have 10 back on ORD-090177?"], [], "only in full"),
        (["Please refund EUR 10, order ORD-090177"], [], "only in full"),
        (["Refund ten euros for the tablecloth"], [], "only in full"),
        (["Refund half of the tablecloth"], [], "only in full"),
        (["Refund 10% of the tablecloth"], [], "only in full"),
        (["Refund $10 for the tablecloth"], [], "only in full"),
        (["I paid 42.50 EUR for the tablecloth, refund 10 EUR"], [], "only in full"),
        (["Refund half of the tablecloth", "Refund ORD-090177"], ["42.50"], "42.50 EUR"),
        (["I want a refund", "ORD-090177"], ["42.50"], "42.50 EUR"),
        (["Please refund 10 euros", "the lamp"], [], "only in full"),
        (["I want a refund", "It is the second one"], ["89.90"], "89.90 EUR"),
        (["I want a refund", "Where is the tablecloth?"], [], "PKG-3M8Q1"),
        (["I want a refund", "No, not the lamp"], [], "did not understand"),
        (["Where is my order?", "090177"], [], "PKG-3M8Q1"),
        (["Something arrived broken", "the glasses"], [], "opened ticket"),
        (["I don't want a refund for ORD-090177"], [], "did not understand"),
        (["The lamp is broken, but I do not want a refund"], [], "opened ticket"),
        (["The lamp is broken. No refund, please."], [], "opened ticket"),
        (["The lamp is not broken"], [], "did not understand"),
        (["What is your refund policy?"], [], "did not understand"),
        (["Did I get a refund for the glasses?"], [], "6.00 of 36.00 EUR"),
        (["Do not email me about the lamp"], [], "did not understand"),
        (["Cancel my order ORD-090177"], [], "did not understand"),
        (["I have moved to 1 Long Lane, Testville"], [], "Please confirm"),
    ],
)
def test_the_script_does_what_was_asked_or_says_that_it_did_not_understand(support, messages, refunds, says):
    agent, _ = support(script.answer, db=":memory:")
    for message in messages:
        result = agent.run_sync(message, user="CUST-00123", conversation="c")
    assert [str(it.quote.pays.amount) for it in result.approvals] == refunds and says in result.text


def test_serve_starts_on_varied_conversations(toolrail, monkeypatch):
    def look_around(agents, *, port, tokens_file, chat_as, banner, samples):
        assert "scripted" in banner
        assert not any(
            "not understand" in agents[0].replace(db=":memory:").run_sync(it, user=chat_as).text
            for it in samples
        )
        [agent] = agents
        journal = Journal(tokens_file.with_name("toolrail.db"))
        assert (port, tokens_file.exists()) == (8123, False)
        waiting = journal.approvals()
        assert Counter(it.kind for it in waiting) == {"approval": 2, "review": 1}
        calls = journal.calls()
        assert {"ok", "error", "invalid_arguments", "denied", "unknown"} <= {call.outcome for call in calls}
        assert max(call.attempts for call in calls) == 2
        moments = [it for each in journal.conversations() for it in Store(journal).timeline(each.id).moments]
        assert sorted(it.retried for it in moments if it.kind == "request") == [False, True]

        assert "349.00 EUR is approved and paid" in agent.approve_sync(waiting[0].id, by="me").text
        assert "email did go out" in agent.resolve_sync(waiting[-1].id, happened=True, by="me").text
        assert agent.run_sync("Refund the lamp", user=chat_as).status == "pending_approval"
        print("served")

    monkeypatch.setattr(serve, "serve_agents", look_around)
    code, out, err = toolrail("demo", "--serve", "--port", "8123")
    assert (code, err) == (0, "") and out.endswith("served\n")


@pytest.mark.parametrize("asks", ["I'd like a person", "Can I speak to a human?", "A person, please"])
async def test_the_script_takes_a_bare_photo_hands_over_and_never_acts_on_staffs_words(support, asks):
    agent, _ = support(script.answer, db=":memory:")
    send = partial(agent.run, user="CUST-00123", conversation="c")
    assert "cannot look at files" in (await send(Image(picture(), "image/png"))).text
    assert (await send(asks)).status == "with_staff"
    await agent.say("c", "The lamp is broken, so please refund it in the shop.", by="rita")
    await agent.hand_back("c", by="rita")
    assert (await send("thanks")).text == "You are welcome!"
    assert [call.name for call in agent.journal.calls()] == ["hand_over"]
