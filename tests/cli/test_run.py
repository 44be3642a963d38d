import io
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from toolrail import Journal, Limits, tool
from toolrail.testing import Call, FakeClaude, Fault, Reply

LOOKUP = Call("lookup_order", {"order_id": "ORD-088412"})
REFUND = Call("create_refund", {"order_id": "ORD-088412", "reason": "Broken."})
USER = ("--user", "CUST-00123")


@tool(effect="write")
def charge() -> None:
    """Charges."""
    print("debugging")
    raise RuntimeError("the line went dead")


def said(request):
    return request["messages"][-1]["content"][0]["text"]


def test_the_answer_is_on_stdout_and_progress_on_stderr(toolrail, support):
    support([["Let me look.", LOOKUP], "It was delivered."])
    code, out, err = toolrail("run", "support_app", "Where is it?", *USER)
    assert (code, out) == (0, "It was delivered.\n")
    started, finished, summary = err.splitlines()
    assert started == '  -> lookup_order {"order_id": "ORD-088412"}'
    assert finished.startswith("  <- lookup_order ok (")
    assert summary.startswith("completed, ")


def test_quiet_prints_only_the_answer(toolrail, support):
    support([LOOKUP, "Done."])
    assert toolrail("run", "support_app", "Hi", "-q", *USER) == (0, "Done.\n", "")


@pytest.mark.parametrize(
    ("script", "settings", "status", "code"),
    [
        (["Hi."], {}, "completed", 0),
        ([Fault.status(400)], {}, "error", 2),
        ([REFUND, "It waits."], {}, "pending_approval", 3),
        ([Call("charge"), "A person will check."], {"tools": [charge]}, "needs_review", 4),
        ([LOOKUP, "So far."], {"limits": Limits(iterations=1)}, "limit_reached", 5),
        ([Reply("Cut", stop_reason="max_tokens")], {}, "truncated", 6),
        ([Reply("No", stop_reason="refusal")], {}, "refused", 7),
    ],
)
def test_each_status_has_its_exit_code_and_one_json_object(toolrail, support, script, settings, status, code):
    support(script, **settings)
    ran = toolrail("run", "support_app", "Hi", "--json", "--conversation", "c1", *USER)
    result = json.loads(ran.out)
    assert (ran.code, result["status"], result["conversation"]) == (code, status, "c1")


def test_json_holds_calls_approvals_and_cost(toolrail, support):
    support([LOOKUP, REFUND, "It waits."])
    result = json.loads(toolrail("run", "support_app", "Hi", "--json", *USER).out)
    assert [call["outcome"] for call in result["calls"]] == ["ok", "pending_approval"]
    assert result["approvals"][0]["summary"] == "Refund ORD-088412, Ceramic table lamp (you get 89.90 EUR)"
    assert float(result["cost"]) > 0 and result["usage"]["output_tokens"] > 0


@pytest.mark.parametrize("stdin", ["Grüße\nzwei".encode(), "\ufeffGrüße\r\nzwei\r\n".encode()])
def test_the_message_may_come_from_stdin_however_it_was_saved(toolrail, support, stdin):
    _, fake = support(["Hi."])
    assert toolrail("run", "support_app", stdin=stdin).code == 0
    assert said(fake.requests[0]) == "Grüße\nzwei"


@pytest.mark.parametrize(
    ("stdin", "problem"),
    [(b" \n", "is empty"), ("Grüße".encode("utf-16"), "not UTF-8"), (b"x" * 600_000, "limit of 500,000")],
    ids=["empty", "utf-16", "huge"],
)
def test_bad_stdin_is_one_line(toolrail, support, stdin, problem):
    support([])
    code, out, err = toolrail("run", "support_app", stdin=stdin)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert problem in err


def test_a_conversation_goes_on_and_a_repeated_message_is_not_run(toolrail, support):
    _, fake = support(["One.", "Two."])
    sent = [("A", "m1"), ("B", "m2"), ("A", "m1")]
    outs = [
        toolrail("run", "support_app", m, "--conversation", "c", "--message-id", id).out for m, id in sent
    ]
    assert outs == ["One.\n", "Two.\n", "One.\n"]
    assert [len(request["messages"]) for request in fake.requests] == [1, 3]


@pytest.mark.parametrize("verbose", [False, True])
def test_a_crashed_tool_shows_its_traceback_only_if_verbose(toolrail, support, verbose):
    support([Call("charge"), "Sorry."], tools=[charge])
    err = toolrail("run", "support_app", "Hi", *["--verbose"] * verbose).err
    assert "the line went dead" in err
    assert ("Traceback" in err, "iteration 2" in err) == (verbose, verbose)


def test_a_fault_in_the_users_own_code_is_one_line(toolrail, support):
    class Source:
        async def tools(self):
            raise KeyError("region")

        async def aclose(self): ...

    support([], tools=[Source()])
    code, _, err = toolrail("run", "support_app", "Hi")
    assert (code, err.count("\n")) == (2, 1)
    assert "test_run.py, line " in err and "KeyError: 'region'" in err


@pytest.mark.parametrize("command", ["run", "chat"])
def test_the_models_text_cannot_steer_the_terminal(toolrail, support, command):
    support([Call("lookup_order", {"order_id": "\x9b2J\u202e"}), "\x1b]0;title\x07[bold]x[/]\rover"])
    _, out, err = toolrail(command, "support_app", stdin=b"Hi")
    assert out == "\\x1b]0;title\\x07[bold]x[/]\\rover\n"
    assert "invalid_arguments" in err and err.replace("\n", "").isprintable()


def test_chat_answers_each_line_in_one_conversation_and_marks_a_broken_reply(toolrail, support):
    broken = Fault.stream_error(Reply("It has been lost for good. ", chunk=9), after=2)
    _, fake = support([["Looking.", LOOKUP], "Delivered.", broken, "Bye."])
    code, out, _ = toolrail("chat", "support_app", *USER, stdin=b"Where?\n\nThanks\n")
    first, second, partial, *rest = out.splitlines()
    assert (code, first, second) == (0, "Looking.", "Delivered.")
    assert partial.startswith("It has") and rest == ["(That reply broke off. Disregard it.)", "Bye."]
    assert len(fake.requests[-1]["messages"]) == 5


def test_chat_at_a_terminal_goes_on_after_an_api_error(toolrail, support):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    support([Fault.status(400), "Here."])
    code, out, err = toolrail("chat", "support_app", stdin=Keyboard("One\nTwo\n"))
    assert (code, out) == (0, "> > Here.\n> \n")
    assert "Error: The API refused the request" in err


def test_init_writes_an_agent_that_works_and_never_overwrites(toolrail, tmp_path, monkeypatch):
    assert toolrail("init").code == 0
    code, _, err = toolrail("run", "app.py:agent", "Hi")
    assert code == 2 and "No API key was found" in err

    script = [Call("cancel_order", {"order_id": "ORD-000002"}), "It waits.", "Cancelled."]
    with FakeClaude(script).serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        asked = toolrail("run", "app.py:agent", "Cancel it", "--user", "cust-1", "--json")
        [approval] = json.loads(asked.out)["approvals"]
        assert toolrail("approvals", "approve", approval["id"], "--app", "app.py")[:2] == (0, "Cancelled.\n")
    assert (
        json.loads(toolrail("log", "--format", "jsonl").out)["output"]
        == "ORD-000002 is cancelled, and 42.50 EUR refunded."
    )

    (tmp_path / "app.py").write_text("mine")
    code, _, err = toolrail("init")
    assert (code, (tmp_path / "app.py").read_text()) == (2, "mine") and "already exists" in err


def test_version(toolrail):
    from importlib.metadata import version

    assert toolrail("--version") == (0, f"toolrail {version('toolrail')}\n", "")


def test_ctrl_c_exits_with_130_and_leaves_the_conversation_in_order(toolrail, tmp_path):
    toolrail("init")
    asked = threading.Event()
    with FakeClaude([lambda request: asked.set() or Fault.stall("Well")]).serve() as url:
        process = subprocess.Popen(
            [sys.executable, "-m", "toolrail", "run", "app.py", "Hi", "--conversation", "c1"],
            env=os.environ | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "fake"},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        assert asked.wait(120)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, "Interrupted. To go on, pass --conversation c1\n")
    assert Journal(tmp_path / "toolrail.db").conversation("c1").status == "truncated"
