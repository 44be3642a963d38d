"""`toolrail telegram` as a real process, against the stand-in for the Bot API."""

import os
import signal
import subprocess
import sys

import pytest

from tests.agents import last_texts, results
from tests.channels.bot_api import TOKEN, BotApi, Refusal
from tests.cli.conftest import support, toolrail  # noqa: F401
from tests.pictures import picture
from tests.processes.shop import PATIENCE, wait_until
from toolrail import Journal, Limits
from toolrail.testing import Call, FakeClaude

# ruff: noqa: F811

MARIA, DANA, STRANGER = 101, 201, 666

APP = '''
from toolrail import Agent, tool

@tool(effect="write", confirm=True, approval=True, summary=lambda a: f"Refund {a['euros']} euros")
def refund(euros: int) -> str:
    """Pays money back."""
    with open("ledger", "a") as ledger:
        print(euros, file=ledger)
    return "Refunded."

agent = Agent("shop", tools=[refund])
'''


def model(request):
    if request["messages"][-1]["content"][0]["type"] == "image":
        return Call("refund", {"euros": 40})
    if results(request):
        return "Please confirm."
    return (
        "Good news: it is refunded." if "Refunded." in str(last_texts(request)) else "A colleague will check."
    )


def test_a_photo_a_confirmation_an_approval_a_crash_and_the_outcome(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    bots = []

    def start():
        options = ["--user", str(MARIA), "--reviewer", f"{DANA}=Dana", "--api-url", telegram.url]
        keys = {"TELEGRAM_BOT_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": claude, "ANTHROPIC_API_KEY": "fake"}
        command = [sys.executable, "-m", "toolrail", "telegram", "app.py:agent", *options]
        bots.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | keys, stderr=subprocess.PIPE))
        return bots[-1]

    def lose_the_good_news(method, fields):
        if "Good news" in fields.get("text", ""):
            lost.append(fields)
            raise Refusal(502, "Bad Gateway")

    lost = []
    with BotApi().serve() as telegram, FakeClaude(model).serve() as claude:
        try:
            telegram.before, bot = lose_the_good_news, start()
            photo = [telegram.file(picture("JPEG"), width=1, height=1)]
            telegram.write(MARIA, photo=photo, caption="It arrived broken.")
            telegram.press(MARIA, wait_until(lambda: telegram.cards(MARIA))[0], "Confirm")

            [card] = wait_until(lambda: telegram.cards(DANA))
            press = telegram.press(STRANGER, card, "Approve")
            wait_until(lambda: telegram.answer_to(press))
            journal = Journal(tmp_path / "toolrail.db")
            assert [it.state for it in journal.approvals()] == ["pending"]

            telegram.press(DANA, card, "Approve")
            wait_until(lambda: lost)
            bot.kill()
            bot.wait()
            telegram.before, bot = lambda method, fields: None, start()
            wait_until(lambda: len(telegram.texts(MARIA)) == 6)
            bot.send_signal(signal.SIGTERM)
            assert bot.wait(PATIENCE) == 0
        finally:
            for bot in bots:
                bot.kill()
            logs = b"".join(bot.communicate()[1] for bot in bots).decode()

    assert telegram.texts(MARIA) == [
        *("Refund 40 euros\n\neuros: 40", "Please confirm.", "A colleague will check."),
        "Your request is waiting, and has not been carried out yet: Refund 40 euros",
        "Good news: it is refunded.",
        "Your request has been carried out: Refund 40 euros",
    ]
    assert [(call.outcome, call.decided_by) for call in journal.calls()] == [("ok", "Dana")]
    assert ((tmp_path / "ledger").read_text(), journal.deliveries()) == ("40\n", [])
    assert "Serving shop as @shop_bot" in logs and TOKEN not in logs and "Traceback" not in logs
    journal.close()


@pytest.mark.parametrize(
    ("token", "options", "words"),
    [
        ("", [], "Set TELEGRAM_BOT_TOKEN"),
        (f"{TOKEN}x", ["--user", "1"], "refuses the token"),
        (TOKEN, ["--user", "@maria"], "numeric Telegram id"),
        (TOKEN, ["--reviewer", "1="], "NAME"),
        (TOKEN, ["--user", "1", "--public"], "Give one of the two"),
        (TOKEN, ["--api-url", "127.0.0.1"], "starts with https://"),
        (TOKEN, ["--public"], "Limits(usd_per_day=...)"),
        (TOKEN, ["--user", "1", "--api-url", "http://127.0.0.1:9"], "check the network"),
    ],
)
def test_a_wrong_start_says_what_to_do(toolrail, support, monkeypatch, token, options, words):
    support([], limits=Limits())
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", token)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    with BotApi().serve() as telegram:
        ran = toolrail("telegram", "support_app", "--api-url", telegram.url, *options)
    assert ran.code == 2 and words in ran.err and TOKEN not in ran.err
