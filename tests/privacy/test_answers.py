"""A security code is masked when only the question before it says what it is."""

import json
import re
import sqlite3

import pytest

from tests.agents import last_texts
from toolrail import ConflictError
from toolrail.privacy import Redactor
from toolrail.privacy.answers import Line
from toolrail.privacy.codes import REMOVED
from toolrail.privacy.vault import Vault

QUESTION = "What is the security code?"


def masked(*dialogue):
    """The last text, which is the customer's. Claude and the customer take turns before it."""
    vault = Vault(Redactor(), "salt")
    text, *earlier = (vault.redact(it) for it in reversed(dialogue))
    before = [Line(bool(index % 2), it) for index, it in enumerate(earlier)]
    [message] = vault.without_codes([{"role": "user", "content": [{"type": "text", "text": text}]}], before)
    return vault.reveal(message["content"][0]["text"])


def assert_is_nowhere(code, db, claude):
    everything = "\n".join(sqlite3.connect(db).iterdump()) + json.dumps(claude.requests)
    assert not re.search(rf"(?<![\w.]){code}\b", everything)


@pytest.mark.parametrize(
    "question",
    [
        QUESTION,
        "Thanks! And the CVV?",
        "Please enter your card's CVC.",
        "I still need the **security code** to complete the payment. It is never stored.",
        "What are the three digits on the back of your card?",
        "Could you give me the 3-digit code?  It is next to the signature on your card.",
        "Can you confirm the number on the back of the card?",
        "Please give me the 4-digit code on the front of your Amex.",
        "What's the CVV? And what is the expiry date?",
        "Please send:\n- the card number\n- the expiry date\n- the security code",
        "We sent you the invoice. What is the security code?",
        "Please don't send your CVV in this chat.",
        "Wie lautet die Prüfnummer?",
        "Bitte nennen Sie mir den dreistelligen Code auf der Rückseite Ihrer Karte.",
        "Quel est le cryptogramme visuel ?",
        "Pouvez-vous me donner le code de sécurité ?",
        "¿Cuál es el código de seguridad de la tarjeta?",
        "Qual è il codice di sicurezza?",
        "Qual é o código de segurança do cartão?",
        "Wat is de beveiligingscode?",
        "セキュリティコードを教えてください。",
        "请提供卡背面的安全码。",
        "Назовите код безопасности.",
    ],
)
def test_a_number_that_answers_a_question_for_the_code_is_masked(question):
    assert masked(question, "737") == REMOVED


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("7373", "*"),
        (" 037\n", " *\n"),
        ("it's 737, thanks", "it's *, thanks"),
        ("Code: 737.", "Code: *."),
        ("Die lautet 737", "Die lautet *"),
        ("7 3 7", "*"),
        ("７３７です", "*です"),
        ("737 or 738?", "* or *?"),
        ("12/2029 737", "12/2029 *"),
        ("1229 737", "1229 *"),
        ("737, for order 104", "*, for order 104"),
        ("737 and charge 250 euros or $300", "* and charge 250 euros or $300"),
        ("4111 1111 1111 1111\n737", "4111 1111 1111 1111\n*"),
        (
            "I have waited 120 days for this, but fine, it is 737 I think",
            "I have waited 120 days for this, but fine, it is * I think",
        ),
    ],
)
def test_only_the_code_is_taken_out_of_an_answer(answer, expected):
    assert masked(QUESTION, answer) == expected.replace("*", REMOVED)


@pytest.mark.parametrize(
    "dialogue",
    [
        [QUESTION, "Where do I find it?", "Next to where you sign.", "737"],
        ["My card is 4111 1111 1111 1111", "Thanks.", "the security code is 737"],
        ["¿Qué tarjeta?", "código de seguridad: 737"],
    ],
)
def test_the_code_is_also_known_from_earlier_lines(dialogue):
    assert masked(*dialogue) == dialogue[-1].replace("737", REMOVED)


@pytest.mark.parametrize(
    "dialogue",
    [
        ["How much should I refund?"],
        ["What are the last four digits of your card?"],
        ["Please give me the last 4 digits of your social security number."],
        ["I never need your CVV. Which room are you in?"],
        ["Thanks, I have the security code. Please tell me the amount."],
        ["Please enter the security code that we sent to your phone."],
        ["I have texted you. What is the security code?"],
        ["We have sent you a code. What is the security code?"],
        ["What is the security code of the gate?"],
        ["What is the code on the back of your gift card?"],
        ["What is the model number on the back of the lamp?"],
        [QUESTION, REMOVED, "Thanks. Anything else?"],
        [QUESTION, "I won't tell you", "Fine. How much is the invoice?"],
    ],
)
def test_the_answer_to_another_question_stays(dialogue):
    assert masked(*dialogue, "4821") == "4821"


async def test_the_code_is_neither_sent_nor_stored_and_can_be_sent_again(scripted, sqlite_db):
    agent, claude = scripted([QUESTION, "How many?", "Done."])
    await agent.run("I want to pay", conversation="c")
    await agent.replace().run("7373", conversation="c", message_id="m")
    await agent.run("250", conversation="c")
    assert [last_texts(request) for request in claude.requests[1:]] == [[REMOVED], ["250"]]
    assert (await agent.run("7373", conversation="c", message_id="m")).text == "How many?"
    with pytest.raises(ConflictError):
        await agent.run("Something else", conversation="c", message_id="m")
    assert_is_nowhere(7373, sqlite_db, claude)


async def test_the_question_counts_after_a_compaction(scripted, sqlite_db):
    agent, claude = scripted([QUESTION, "They want to pay.", "Thanks."])
    await agent.run("I want to pay", conversation="c")
    await agent.compact("c")
    await agent.run("7373", conversation="c")
    assert_is_nowhere(7373, sqlite_db, claude)


@pytest.mark.parametrize("later", [[], ["7373", "I noted 7373.", "Thanks", "And the CVC of the other card?"]])
async def test_given_history_holds_the_question_or_the_code(scripted, sqlite_db, later):
    texts = ["I want to pay", QUESTION, *later]
    history = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
    agent, claude = scripted(["Thanks."])
    await agent.run("It is 7373", history=history)
    assert_is_nowhere(7373, sqlite_db, claude)


@pytest.mark.parametrize("who_asks", ["claude", "staff"])
async def test_the_code_is_masked_during_a_handover(scripted, sqlite_db, who_asks):
    agent, claude = scripted([QUESTION if who_asks == "claude" else "Hello.", "Back."])
    await agent.run("I want to pay", conversation="c")
    await agent.take_over("c", by="lea")
    if who_asks == "staff":
        await agent.say("c", QUESTION, by="lea")
    for text in ("One moment", "7372", "sorry, 7373"):
        await agent.run(text, conversation="c")
    await agent.hand_back("c", by="lea")
    assert "sorry, ***" in [message.text for message in agent.journal.messages("c")]
    assert_is_nowhere("737[23]", sqlite_db, claude)


async def test_with_redaction_off_the_code_is_sent(scripted):
    agent, claude = scripted([QUESTION, "Thanks."], redact=False)
    for text in ("I want to pay", "737"):
        await agent.run(text, conversation="c")
    assert last_texts(claude.requests[1]) == ["737"]
