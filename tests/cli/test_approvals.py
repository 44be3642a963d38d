import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail import tool
from toolrail.testing import Call, Fault

ASKED = {"order_id": "ORD-088412", "reason": "Broken, says kim@example.org"}
REFUND = Call("create_refund", ASKED)
USER = "CUST-00123"
APP = ("--app", "support_app")


@tool(effect="write")
def charge() -> None:
    """Charges."""
    raise ConnectionResetError("hung up")


def ask(agent, **options):
    return agent.run_sync("Refund it and tell kim@example.org", user=USER, **options).approvals[0]


def test_the_list_has_real_arguments_and_what_the_customer_wrote_since(toolrail, support, db):
    agent, _ = support([REFUND, "It waits.", "Noted."], db=db)
    approval = ask(agent)
    agent.run_sync(
        "Stop!\n  arguments \x1b[2J lee@example.org", user=USER, conversation=approval.conversation
    )

    out = toolrail("approvals", "--db", db).out
    assert out.startswith(f"{approval.id}  create_refund needs approval\n")
    assert f"  arguments   {json.dumps(ASKED)}\n" in out
    assert "  wrote since Stop!\n                arguments \\x1b[2J lee@example.org\n" in out
    assert "Refund it" not in out

    listed = json.loads(toolrail("approvals", "--db", db, "--json").out)
    assert listed["arguments"] == ASKED
    assert listed["written_since"] == ["Stop!\n  arguments \x1b[2J lee@example.org"]
    assert toolrail("approvals", "--db", db, "--user", "other") == (0, "", "Nothing waits for a person.\n")


def test_with_the_agent_an_approval_runs_once_and_claude_reports(toolrail, support):
    agent, _ = support([REFUND, "It waits.", "Paid."])
    approval = ask(agent)
    for _ in range(2):
        assert toolrail("approvals", "approve", approval.id, "--by", "ops", *APP)[:2] == (0, "Paid.\n")
    [call] = agent.journal.calls()
    assert (call.outcome, call.attempts, call.decided_by, call.output["amount"]) == ("ok", 1, "ops", "89.90")
    assert "create_refund approved by ops" in toolrail("approvals", "--all").out

    code, _, err = toolrail("approvals", "deny", approval.id)
    assert code == 2 and "already approved by ops" in err


def test_without_the_agent_it_says_what_will_run_it_and_resume_does(toolrail, support, db):
    agent, _ = support([REFUND, "It waits.", "Paid."], db=db)
    approval = ask(agent)
    code, out, _ = toolrail("approvals", "--db", db, "approve", approval.id, "--by", "ops")
    assert code == 0 and "It has not run yet" in out and "`toolrail resume APP`" in out
    assert agent.journal.calls()[0].outcome == "approved"

    assert toolrail("resume", "support_app")[:2] == (0, f"{approval.conversation} completed\n  Paid.\n")
    assert agent.journal.calls()[0].outcome == "ok"
    assert "nothing has changed" in toolrail("approvals", "approve", approval.id, "--db", db).out
    assert toolrail("resume", "support_app") == (0, "", "Nothing is due.\n")


def test_edited_arguments_run_in_place_of_claudes(toolrail, support):
    agent, _ = support([REFUND, "It waits.", "Paid."])
    edited = json.dumps(ASKED | {"order_id": "ORD-090177"})
    ran = toolrail("approvals", "approve", ask(agent).id, "--arguments", edited, "--json", *APP)
    assert json.loads(ran.out)["calls"][0]["output"]["amount"] == "42.50"


def test_a_bad_decision_changes_nothing(toolrail, support):
    agent, _ = support([REFUND, "It waits."])
    id = ask(agent).id
    for arguments, problem in [
        (("approve", id, "--arguments", "{}"), "needs --app"),
        (("approve", id, "--arguments", "{amount: 1}", *APP), "not JSON"),
        (("approve", id, "--arguments", '{"amount": NaN}', *APP), "not JSON"),
        (("approve", id, "--arguments", "[]", *APP), "must be a JSON object"),
        (("approve", id, "--arguments", '{"reason": "x"}', *APP), "order_id"),
        (("approve", id, "--by", " "), "`by` must be"),
        (("approve", "apr_none"), "There is no approval"),
        (("resolve", id, "--not-happened"), "Approve or deny it"),
        (("resolve", id), "--happened or --not-happened"),
        (("resolve", id, "--happened", "--not-happened"), "--happened or --not-happened"),
    ]:
        code, out, err = toolrail("approvals", *arguments)
        assert (code, out, err.count("\n")) == (2, "", 1) and problem in err, arguments
    assert agent.journal.approval(id).state == "pending"


def test_claude_reads_the_reason_for_a_denial(toolrail, support):
    agent, fake = support([REFUND, "It waits.", "Declined."])
    out = toolrail("approvals", "deny", ask(agent).id, "--reason", "No photo", *APP).out
    assert out.startswith("Declined.\nYour request was declined")
    assert "No photo" in json.dumps(fake.requests[-1]["messages"][-1])


@pytest.mark.parametrize(
    ("flag", "outcome"), [("--happened", "happened"), ("--not-happened", "not_happened")]
)
def test_an_unknown_outcome_is_listed_and_resolved(toolrail, support, flag, outcome):
    agent, _ = support([Call("charge"), "A person will check.", "Checked."], tools=[charge])
    [call] = agent.run_sync("Charge me").calls
    out = toolrail("approvals").out
    assert "charge has an unknown outcome" in out and "hung up" in out
    code, out, _ = toolrail("approvals", "resolve", call.id, flag, "--by", "ops", *APP)
    assert (code, out.splitlines()[0]) == (0, "Checked.")
    assert [(call.outcome, call.resolved_by) for call in agent.journal.calls()] == [(outcome, "ops")]


def test_a_failed_report_does_not_hide_that_the_call_ran(toolrail, support):
    agent, _ = support([REFUND, "It waits.", Fault.status(401)])
    code, _, err = toolrail("approvals", "approve", ask(agent).id, *APP)
    assert code == 2 and "create_refund ok" in err and "The decision stands" in err


def test_resume_goes_on_past_a_conversation_that_fails(toolrail, support):
    other = Call("create_refund", ASKED | {"order_id": "ORD-090177"})
    agent, _ = support([REFUND, "It waits.", other, "It waits.", Fault.status(401), "Declined."])
    for approval in [ask(agent, conversation=id) for id in ("first", "second")]:
        toolrail("approvals", "deny", approval.id)
    code, out, err = toolrail("resume", "support_app", "--json")
    results = [(it["conversation"], it["status"]) for it in map(json.loads, out.splitlines())]
    assert (code, results) == (2, [("first", "error"), ("second", "completed")])
    assert "Error in first: The API key was not accepted" in err


def test_resume_does_not_wait_for_a_run_in_progress(toolrail, support):
    started, release = threading.Event(), threading.Event()

    @tool(effect="read", timeout=120)
    def slow() -> bool:
        """Waits."""
        started.set()
        return release.wait(120)

    agent, _ = support([Call("slow"), "Done."], tools=[slow])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run_sync, "Hi", conversation="busy")
        assert started.wait(60)
        code, out, err = toolrail("resume", "support_app")
        release.set()
    assert (code, out, running.result().text) == (0, "", "Done.") and err.startswith("busy is left alone")
