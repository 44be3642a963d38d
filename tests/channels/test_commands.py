"""`toolrail deliveries`, and `toolrail resume` as a sender."""

import json

import pytest

from tests.channels.receivers import Inbox
from tests.cli.conftest import support, toolrail  # noqa: F401
from toolrail.channels import DeliveryError

# ruff: noqa: F811


def test_a_failure_is_listed_and_sent_again_by_resume(toolrail, support):
    inbox = Inbox(DeliveryError("No such \x1b[31mchat.", final=True))
    support(["Hello.", "Hello again."], deliver=[inbox])
    for _ in range(2):
        assert toolrail("run", "support_app", "Hi", "--conversation", "c").code == 0
    first, second = [json.loads(line)["id"] for line in toolrail("deliveries", "--json").out.splitlines()]
    listed = toolrail("deliveries", "--failed").out
    assert f"{first} failed: reply to Inbox" in listed and "1 attempt: No such \\x1b[31mchat." in listed
    assert toolrail("deliveries", "--conversation", "other").out == ""
    assert "Nothing is due" in toolrail("resume", "support_app").err

    inbox.failure = None
    assert toolrail("deliveries", "--discard", second).out == "Discarded 1 delivery.\n"
    assert "Made 0 deliveries due" in toolrail("deliveries", "--resend-all", "--destination", "other").out
    assert "Made 1 delivery due" in toolrail("deliveries", "--resend", first).out
    assert "Sent 1 delivery." in toolrail("resume", "support_app").err
    assert (inbox.texts(), toolrail("deliveries").out) == (["Hello."], "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--resend", "dlv_1"], "No delivery 'dlv_1'"),
        (["--discard", ""], "No delivery ''"),
        (["--resend", "dlv_1", "--resend-all"], "only one of"),
        (["--resend-all", "--conversation", "c"], "only narrow the list"),
        (["--destination", "Inbox"], "goes with"),
    ],
)
def test_a_wrong_command_says_what_to_do(toolrail, support, arguments, words):
    support(["Hello."])
    toolrail("run", "support_app", "Hi")
    ran = toolrail("deliveries", *arguments)
    assert ran.code == 2 and words in ran.err
