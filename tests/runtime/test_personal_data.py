import asyncio
import json
import logging
import re
import sqlite3
import subprocess
import sys
import threading
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Field

from tests.agents import eventually, last_texts, outcomes, results
from toolrail import Context, Document, ToolError, tool
from toolrail.driver import telemetry
from toolrail.privacy import Personal, Redactor
from toolrail.testing import Call, Reply

ERIKA, MAX = "erika@example.org", "max@example.net"
Email = Annotated[str, Field(json_schema_extra={"format": "email"})]


def placeholders(request):
    return list(dict.fromkeys(re.findall(r"\[[A-Z]+_\w{8}\]", json.dumps(request["messages"]))))


class Customer(BaseModel):
    name: Annotated[str, Personal("name")]
    emails: list[str]


@tool(effect="read")
def customer() -> Customer:
    """Looks up. Support is at help@shop.example."""
    return Customer(name="Erika Mustermann", emails=[ERIKA, MAX, "help@shop.example"])


@pytest.fixture
def mailed():
    return []


@pytest.fixture
def mail(mailed):
    @tool(effect="write")
    def mail(to: Email) -> str:
        """Mails."""
        mailed.append(to)
        return f"Sent to {to}"

    return mail


def mail_to(index):
    return lambda request: Call("mail", {"to": placeholders(request)[index]})


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("test"))
    return exporter.get_finished_spans


@pytest.mark.parametrize("strict", [False, True])
async def test_after_a_restart_the_tool_gets_the_real_second_address(scripted, db, mail, mailed, strict):
    script = [Call("customer", {}), "Which?", mail_to(2), "Sent."]
    agent, claude = scripted(script, customer, mail.replace(strict=strict), db=db)
    await agent.run("Who am I?", conversation="c")
    result = await agent.replace().run(f"Use {MAX}, says Erika Mustermann", conversation="c")
    name, _, second = placeholders(claude.requests[-1])
    assert (mailed, result.calls[0].output) == ([MAX], f"Sent to {second}")
    assert last_texts(claude.requests[2]) == [f"Use {second}, says {name}"]
    assert not re.search("(?i)erika|max@", json.dumps(claude.requests))
    assert "help@shop.example" in results(claude.requests[1])[0]["content"]


async def test_a_placeholder_from_elsewhere_is_an_error(scripted, mail, mailed):
    stolen = []
    script = [
        lambda r: stolen.extend(placeholders(r)) or "Noted.",
        lambda _: Call("mail", {"to": stolen[0]}),
        "No.",
    ]
    agent, _ = scripted(script, mail)
    await agent.run(ERIKA)
    [call] = (await agent.run(ERIKA)).calls
    assert (call.outcome, mailed) == ("invalid_arguments", []) and "not a placeholder" in call.error


async def test_a_barred_tool_gets_no_real_value(scripted, mail, mailed):
    agent, _ = scripted([mail_to(0), "No."], mail.replace(real_values=False))
    assert (outcomes(await agent.run(ERIKA)), mailed) == (["invalid_arguments"], [])


async def test_a_value_typed_with_spaces_fits_a_compact_pattern(scripted):
    got = []

    @tool(effect="write")
    def pay(iban: Annotated[str, Field(pattern=r"^DE\d{20}$")]) -> None:
        """Pays."""
        got.append(iban)

    agent, _ = scripted([lambda r: Call("pay", {"iban": placeholders(r)[0]}), "Paid."], pay)
    await agent.run("To DE89 3704 0044 0532 0130 00 please")
    assert got == ["DE89370400440532013000"]


@pytest.mark.parametrize("chunk", range(1, len(ERIKA) + 2))
async def test_an_address_leaks_nowhere_however_it_is_split(
    scripted, mail, spans, caplog, monkeypatch, chunk
):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    caplog.set_level(logging.DEBUG, "toolrail")

    @tool(effect="read")
    def fail(ctx: Context, politely: bool) -> None:
        """Fails."""
        ctx.progress(f"Asking {ERIKA}")
        raise (ToolError if politely else KeyError)(f"No {ERIKA}")

    calls = [
        Call("mail", {"to": [ERIKA]}),
        Call(ERIKA, {}),
        *(Call("fail", {"politely": p}) for p in (True, False)),
    ]
    script = [Reply(calls, thinking=f"Is it {ERIKA}?", chunk=chunk), Reply(f"Write to {ERIKA}.", chunk=chunk)]
    agent, claude = scripted(script, mail, fail)
    events = [event async for event in agent.stream("Go")]
    streams = [
        "".join(e.text for e in events if e.kind == kind) for kind in ("text", "thinking", "arguments")
    ]
    assert streams[0] == events[-1].result.text == "Write to e***@example.org."
    seen = [
        events,
        streams,
        caplog.text,
        agent.journal.calls(),
        [s.to_json() for s in spans()],
        results(claude.requests[1]),
    ]
    assert ERIKA not in repr(seen) and "KeyError" in caplog.text


async def test_real_values_are_stored_in_one_table_and_shown_to_a_reviewer(scripted, sqlite_db, mail, mailed):
    history = [
        {"role": "user", "content": f"I am {ERIKA}"},
        {"role": "assistant", "content": f"Hello {ERIKA}"},
    ]
    agent, claude = scripted([mail_to(0), "Waiting.", "Sent."], mail.replace(approval=True))
    [approval] = (await agent.run("Mail me", history=history)).approvals
    assert ERIKA not in repr([approval, agent.journal.approvals()])
    revealed = agent.journal.approval(approval.id, reveal=True)
    assert revealed.arguments == {"to": ERIKA} and ERIKA in revealed.summary
    await agent.approve(approval.id, by="ops", arguments={"to": MAX})
    assert mailed == [MAX] and "@example" not in json.dumps(claude.requests)
    holders = {line.split('"')[1] for line in sqlite3.connect(sqlite_db).iterdump() if "@example" in line}
    assert holders == {"toolrail_secrets"}


async def test_output_is_restored_while_text_shows_a_hint(scripted):
    class Contact(BaseModel):
        email: Email

    agent, _ = scripted([lambda request: json.dumps({"email": placeholders(request)[0]})])
    result = await agent.run(f"I am {ERIKA}", output=Contact)
    assert result.output.email == ERIKA and "e***@example.org" in result.text


@pytest.mark.parametrize(("redact", "claude_sees_it"), [(Redactor(reveal=True), False), (False, True)])
async def test_the_application_can_ask_for_real_values(scripted, redact, claude_sees_it):
    agent, claude = scripted([lambda request: last_texts(request)[0]], redact=redact)
    events = [event async for event in agent.stream(ERIKA)]
    assert "".join(e.text for e in events[:-1]) == events[-1].result.text == ERIKA
    assert (ERIKA in json.dumps(claude.requests)) == claude_sees_it


async def test_spans_follow_the_genai_conventions_and_hold_no_content(scripted, spans):
    agent, _ = scripted([[Call("customer", {}), Call("customer", {"secret": 1})], "Found you."], customer)
    result = await agent.run("Who am I?")
    *children, run = spans()
    assert [span.name for span in spans()] == [
        "chat claude-sonnet-5-6",
        "execute_tool customer",
        "execute_tool customer",
        "chat claude-sonnet-5-6",
        "invoke_agent support",
    ]
    assert {span.parent.span_id for span in children} == {run.context.span_id}
    assert run.attributes["gen_ai.conversation.id"] == result.conversation
    assert children[1].attributes["error.type"] == "invalid_arguments"
    assert (
        sum(span.attributes.get("gen_ai.usage.output_tokens", 0) for span in children)
        == result.usage.output_tokens
    )
    assert not re.search("Who am|Found you|secret|EMAIL", "".join(span.to_json() for span in spans()))


class Member(BaseModel):
    name: Annotated[str, Field(max_length=10), Personal("name")]
    state: Literal["active"] = "active"


@pytest.mark.parametrize("make", [dict, Member.model_construct])
async def test_a_result_that_breaks_its_contract_does_not_quote_a_marked_field(scripted, caplog, make):
    @tool(effect="read")
    def member() -> Member:
        """Looks up."""
        return make(name="Erika Mustermann", state="closed")

    agent, _ = scripted([Call("member", {}), "Sorry."], member)
    [call] = (await agent.run("Go")).calls
    assert call.outcome == "invalid_result" and "`name` must have at most 10" in call.error
    assert 'not "closed"' in call.error and "Erika" not in call.error + caplog.text


async def test_an_amount_is_not_taken_for_a_number_with_the_same_digits(scripted):
    refunded = []

    @tool(effect="read")
    def payment() -> list[object]:
        """Looks up."""
        return [{"message": "Captured 125000 minor units", "phone": "125000"}, "total 1250.00 EUR"]

    @tool(effect="write")
    def refund(euros: Decimal) -> None:
        """Refunds."""
        refunded.append(str(euros))

    def copy_the_total(request):
        return Call("refund", {"euros": re.search(r"total (\S+) EUR", results(request)[0]["content"])[1]})

    agent, _ = scripted([Call("payment", {}), copy_the_total, "Done."], payment, refund)
    await agent.run("Refund me")
    assert refunded == ["1250.00"]


@pytest.mark.parametrize("approval", [False, True])
async def test_a_masked_number_reaches_a_tool_that_takes_integers(scripted, approval):
    got = []

    @tool(effect="write", approval=approval)
    def cancel(order_ids: list[int], note: str) -> None:
        """Cancels."""
        got.append((order_ids, note))

    def ask(request):
        return Call("cancel", {"order_ids": [*placeholders(request), 7], "note": placeholders(request)[0]})

    agent, _ = scripted([ask, "Asked.", "Done."], cancel)
    for waiting in (await agent.run("Tel. 10442871")).approvals:
        await agent.replace().approve(waiting.id, by="ops")
    assert got == [([10442871, 7], "10442871")]


async def test_a_strict_schema_admits_a_masked_id(scripted):
    class Ticket(BaseModel):
        ticketId: int

    @tool(effect="write", strict=True)
    def cancel(order_ids: list[int], paid: int) -> bool:
        """Cancels."""
        return order_ids == [10442871]

    script = [
        lambda request: Call("cancel", {"order_ids": placeholders(request), "paid": 1}),
        lambda request: json.dumps({"ticketId": placeholders(request)[0]}),
    ]
    agent, claude = scripted(script, cancel)
    result = await agent.run("Tel. 10442871", output=Ticket)
    assert (result.calls[0].output, result.output.ticketId) == (True, 10442871)
    fields = claude.requests[0]["tools"][0]["input_schema"]["properties"]
    fields |= claude.requests[0]["output_config"]["format"]["schema"]["properties"]
    assert [name for name, schema in fields.items() if "pattern" in str(schema)] == ["order_ids", "ticketId"]


class Signup(BaseModel):
    age: int


def bad_signup():
    Signup.model_validate({"email": "kimberly.anderson@example.org", "phone": "+49 30 1234567", "a": 1})


@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: ToolError(f"No: {error}"), RuntimeError])
async def test_an_input_that_pydantic_has_shortened_reaches_no_log_or_record(scripted, caplog, wrap):
    @tool(effect="read")
    def sign_up() -> None:
        """Signs up."""
        try:
            bad_signup()
        except ValueError as error:
            assert "kimberly" in str(error) and "..." in str(error)
            raise wrap(error)  # noqa: B904

    agent, claude = scripted([Call("sign_up", {}), "Sorry."], sign_up)
    await agent.run("Go")
    seen = repr([caplog.text, agent.journal.calls(), claude.requests])
    assert "Field required" in seen and not re.search("kimberly|1234567", seen)


async def test_of_a_result_too_large_to_keep_only_the_values_that_claude_saw_are_stored(scripted, sqlite_db):
    @tool(effect="read")
    def contacts() -> list[dict[str, str]]:
        """Lists."""
        return [{"email": f"person{n}@example.org"} for n in range(50_000)]

    agent, claude = scripted([Call("contacts", {}), "Many."], contacts)
    await agent.run("Who is there?")
    stored = sqlite3.connect(sqlite_db).execute("SELECT placeholder FROM toolrail_secrets").fetchall()
    assert {row[0] for row in stored} == set(placeholders(claude.requests[1])) and len(stored) > 1000


async def test_a_text_document_from_a_tool_is_redacted(scripted):
    @tool(effect="read")
    def letter() -> Document:
        """Reads."""
        return Document(f"Dear {ERIKA}".encode(), "text/plain")

    agent, claude = scripted([Call("letter", {}), "Read."], letter)
    await agent.run("Read it")
    assert f"Dear {placeholders(claude.requests[1])[0]}" in json.dumps(claude.requests[1])


async def test_a_signed_in_customers_name_is_masked_from_the_first_message_on(scripted, sqlite_db):
    agent, claude = scripted(lambda request: "Hello.")
    history = [{"role": "user", "content": "ERIKA here"}, {"role": "assistant", "content": "Hi Erika"}]
    personal = {"name": ["Erika Muster", "Erika"], "address": "Lindenweg 5, Bonn"}
    await agent.run("i am erika muster", conversation="c", history=history, personal=personal)
    await agent.replace().run("erika lives at lindenweg 5", conversation="c")
    assert len(placeholders(claude.requests[1])) == 5
    dump = sqlite3.connect(sqlite_db).iterdump()
    stored = [line for line in dump if "toolrail_secrets" not in line]
    assert not re.search("(?i)erika|lindenweg", json.dumps([claude.requests, stored]))


async def test_a_search_result_is_masked_in_a_message_and_in_history(scripted):
    found = {
        "type": "search_result",
        "source": "crm",
        "title": MAX,
        "content": [{"type": "text", "text": ERIKA}],
    }
    agent, claude = scripted(["Read."])
    history = [{"role": "user", "content": [found]}, {"role": "assistant", "content": "Noted."}]
    await agent.run([found, "Who?"], history=history)
    assert "@example" not in json.dumps(claude.requests) and len(placeholders(claude.requests[0])) == 2


async def test_a_security_code_is_stored_nowhere_and_its_message_can_be_sent_again(scripted, sqlite_db):
    agent, claude = scripted(["Noted."])
    for _ in range(2):
        await agent.run("4111 1111 1111 1111, 12/29, cvv 7373", conversation="c", message_id="m")
    stored = "\n".join(sqlite3.connect(sqlite_db).iterdump())
    assert len(claude.requests) == 1 and not re.search(
        r"(?<![\w.])7373\b", stored + json.dumps(claude.requests)
    )


@pytest.mark.parametrize("with_agent", [False, True])
async def test_a_reviewers_reason_is_hidden_from_claude_and_whole_for_the_customer(
    scripted, db, mail, with_agent
):
    def pass_it_on(request):
        return "On file is {1}; write to {2}.".format(*placeholders(request))

    redactor = Redactor(patterns={"ssn": r"\d{3}-\d\d-\d{4}"})
    script = [mail_to(0), "Waiting.", pass_it_on]
    agent, claude = scripted(script, mail.replace(approval=True), db=db, redact=redactor)
    [approval] = (await agent.run(ERIKA, conversation="c")).approvals
    reason = "On file is 078-05-1120; write to help@shop.example."
    if with_agent:
        result = await agent.deny(approval.id, by="ops", reason=reason)
    else:
        command = [
            "toolrail",
            "approvals",
            "deny",
            approval.id,
            "--by",
            "ops",
            "--reason",
            reason,
            "--db",
            db,
        ]
        subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
        result = await agent.resume("c")
    assert result.text == reason
    assert not re.search("078-05|help@", repr([claude.requests, agent.journal.approval(approval.id)]))


async def test_a_write_whose_large_result_is_being_redacted_survives_a_cancel(scripted):
    reached, go_on = threading.Event(), threading.Event()

    def slow(text):
        if text.startswith("row") and threading.current_thread() is not threading.main_thread():
            reached.set()
            go_on.wait(30)
        return []

    @tool(effect="write")
    def export() -> str:
        """Exports."""
        return f"row {ERIKA}\n" * 1000

    agent, _ = scripted([Call("export", {})], export, redact=Redactor(detectors=[slow]))
    run = asyncio.ensure_future(agent.run("Go"))
    await eventually(reached.is_set)
    run.cancel()
    await asyncio.sleep(0)
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await run
    [call] = agent.journal.calls()
    assert call.outcome == "ok" and ERIKA not in call.output
