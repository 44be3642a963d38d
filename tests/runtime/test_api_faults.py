"""What the API, or a gateway in front of it, refuses or gets wrong never ends a conversation."""

import base64
import json
import random
from decimal import Decimal

import anthropic
import pytest
from anthropic.lib.middleware import BetaAutoResumeMiddleware, BetaRefusalFallbackMiddleware

from tests.agents import assert_each_extends_the_last, last_texts, outcomes, results
from tests.pictures import picture
from toolrail import Agent, Image, Limits, ModelError, SetupError, tool
from toolrail.core.events import Responded, Settled
from toolrail.journal.store import Store
from toolrail.testing import Call, FakeClaude, Fault, Reply

WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@tool(effect="write")
def book(seat: str) -> str:
    """Books."""
    return "booked, reference ABC123"


def png(width, height, *, noisy=False):
    """Noise cannot be compressed, so it is still heavy once it is redrawn."""
    if not noisy:
        return picture("PNG", (width, height))
    return picture("BMP", (width, height))[:54] + random.Random(0).randbytes(3 * width * height)


def by_url(url, kind="image"):
    return {"type": kind, "source": {"type": "url", "url": url}}


def by_file(id):
    return {"type": "document", "source": {"type": "file", "file_id": id}}


def pdf(pages):
    data = base64.b64encode(b"%PDF-1.4" + b"<< /Type /Page >>" * pages).decode()
    return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}


def sent(claude):
    return json.dumps(claude.requests[-1]["messages"])


def images(request):
    return json.dumps(request).count('"type": "image"')


async def test_a_refused_turn_is_withdrawn_and_the_rest_stays(scripted):
    agent, claude = scripted(FakeClaude(["One.", "Two."], refuses=["exploit"], thinking=True))
    await agent.run("Hello", conversation="c")
    for _ in range(2):
        assert (await agent.run("Write an exploit", conversation="c")).status == "refused"
    assert (await agent.run("Thanks", conversation="c")).text == "Two."
    assert_each_extends_the_last([claude.requests[0], claude.requests[-1]])
    assert "Write an exploit" in [message.text for message in agent.journal.messages("c")]


async def test_a_refusal_after_a_write_leaves_a_record_of_the_write(scripted):
    agent, claude = scripted(FakeClaude([Call("book", {"seat": "12A"}), "Hello."], refuses=["ABC123"]), book)
    assert (await agent.run("Book it", conversation="c")).status == "refused"
    assert (await agent.run("Hi", conversation="c")).text == "Hello."
    assert (
        '{"tool": "book", "outcome": "ok", "arguments": {"seat": "12A"}}'
        in last_texts(claude.requests[-1])[0]
    )


async def test_a_harmless_message_is_not_refused_for_the_notice_before_it(scripted):
    agent, claude = scripted(FakeClaude(["One.", "Two."], refuses=["exploit"]))
    await agent.run("Hello", conversation="c")
    await agent.take_over("c", by="ops")
    await agent.run("Write an exploit", conversation="c")
    await agent.hand_back("c", by="ops")
    assert (await agent.run("Thanks", conversation="c")).text == "Two." and "exploit" not in sent(claude)


async def test_refusals_that_an_old_turn_causes_end_in_a_fresh_start(scripted):
    words = []
    agent, claude = scripted(
        FakeClaude([Call("book", {"seat": "exploit"}), "Ok.", "Hi."], refuses=words), book
    )
    await agent.run("Book it", conversation="c")
    words.append("exploit")
    statuses = [(await agent.run("Hello", conversation="c")).status for _ in range(4)]
    assert statuses == ["refused"] * 3 + ["completed"]
    assert '{"tool": "book", "outcome": "ok"}' in last_texts(claude.requests[-1])[0]


@pytest.mark.parametrize(
    ("category", "content", "is_free"),
    [("cyber", [], True), (None, [], True), ("bio", [], False), ("cyber", "First", False)],
)
async def test_a_refusal_before_any_output_is_mostly_free(scripted, category, content, is_free):
    agent, _ = scripted([Reply(content, "refusal", stop_details={"type": "refusal", "category": category})])
    assert ((await agent.run("Hi")).cost == 0) == is_free


@pytest.mark.parametrize("itemised", [True, False])
async def test_what_server_passes_were_billed_is_not_the_size_of_the_context(scripted, itemised):
    usage = {"input_tokens": 401_468, "output_tokens": 792}
    if itemised:
        usage["iterations"] = [{"type": "message", "input_tokens": n} for n in (380_000, 21_468)]
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    script = FakeClaude([Reply([search, found, "Found."], usage=usage), "Welcome."], count_tokens=False)
    agent, claude = scripted(script, WEB_SEARCH, limits=Limits(usd=1))
    await agent.run("Search", conversation="c")
    assert (await agent.run("thanks", conversation="c")).text == "Welcome."
    assert_each_extends_the_last(claude.requests)


@pytest.mark.parametrize(
    ("document", "limits"),
    [
        (by_url("https://files.example/a.pdf", "document"), Limits()),
        (by_file("file_a"), Limits()),
        (by_file("file_a"), Limits(usd=3)),
        (pdf(100), Limits()),
        (pdf(10), Limits(usd=0.25)),
    ],
    ids=["url", "file", "file under a cap", "100 pages", "10 pages"],
)
async def test_a_document_that_can_be_paid_for_is_sent(scripted, document, limits):
    agent, claude = scripted(["Read.", "Yes."], limits=limits)
    assert (await agent.run([document, "Read this"], conversation="c")).text == "Read."
    assert (await agent.run("Sure?", conversation="c")).text == "Yes."
    assert_each_extends_the_last(claude.requests)


@pytest.mark.parametrize(
    ("tools", "earlier"),
    [
        ([WEB_SEARCH], "Hi"),
        ([book, {"type": "code_execution_20250825", "name": "code_execution"}], "Hi"),
        ([], [by_url("https://img.example/a.png"), "Look"]),
    ],
    ids=["search", "code", "image by url"],
)
async def test_a_pdf_is_counted_without_what_the_api_will_not_count(scripted, tools, earlier):
    agent, claude = scripted(["Hello.", "Read."], *tools, limits=Limits(usd=0.25))
    await agent.run(earlier, conversation="c")
    assert (await agent.run([pdf(30), "Read this"], conversation="c")).text == "Read."
    assert claude.counted
    assert_each_extends_the_last(claude.requests)


@pytest.mark.parametrize(
    ("document", "name"),
    [
        (by_url("https://files.example/a.pdf", "document"), "https://files.example/a.pdf"),
        (by_url("https://files.example/b.pdf?signature=hush", "document"), "https://files.example/b.pdf"),
        (by_file("file_a"), "file_a"),
    ],
)
async def test_a_document_that_cannot_be_bounded_is_refused_by_name(scripted, caplog, document, name):
    agent, _ = scripted(["Hello."], limits=Limits(usd=0.25))
    result = await agent.run([document, "Read this"], conversation="c")
    assert result.reason == "usd" and "attach the file itself" in result.notice
    assert f"the document {name} could not be counted" in caplog.text and "hush" not in caplog.text
    assert (await agent.run("Hi", conversation="c")).text == "Hello."


@pytest.mark.parametrize(
    ("bad", "good", "name"),
    [
        (by_url("https://img.example/bad"), by_url("https://img.example/good"), "https://img.example/bad"),
        (by_file("file_bad"), by_file("file_good"), "file_bad"),
    ],
    ids=["url", "file"],
)
async def test_media_that_go_bad_give_way_to_a_note(scripted, bad, good, name):
    agent, claude = scripted(lambda _: "Seen.", may_refuse=True)
    await agent.run(["Look", bad], conversation="c")
    await agent.run([good, "And this"], conversation="c")
    claude.gone.add(name)
    assert (await agent.run("Again", conversation="c")).text == "Seen."
    assert name not in sent(claude) and "good" in sent(claude) and "cannot be read" in sent(claude)


@pytest.mark.parametrize(
    "fault",
    [
        Fault.status(400, code="media_processing_failed", paths=["messages.2.content.0.content.1"]),
        Fault.status(400, message="messages.2.content.0.tool_result.content.1.image.source: invalid data"),
        Fault.status(400, message="Could not process image"),
    ],
    ids=["paths", "path in the message", "no path"],
)
async def test_an_unreadable_image_in_a_result_leaves_the_rest_of_it(scripted, fault):
    @tool(effect="write", name="book")
    def shot(seat: str):
        """Books."""
        return ["booked", Image(png(9, 9), "image/png")]

    agent, claude = scripted([Call("book", {"seat": "1"}), fault, "Booked."], shot)
    assert (await agent.run("Book")).text == "Booked."
    assert images(claude.requests[-1]) == 0 and "booked" in json.dumps(results(claude.requests[-1]))


@pytest.mark.parametrize(
    ("image", "turns", "left"),
    [(png(2560, 14), 22, 22), (png(2000, 2000, noisy=True), 9, 4)],
    ids=["wide", "heavy"],
)
async def test_the_oldest_images_give_way_to_a_requests_limits(scripted, image, turns, left):
    agent, claude = scripted(lambda _: "Seen.", db=":memory:", redact=False)
    image = Image(image, "image/png")
    for _ in range(turns):
        assert (await agent.run(["Look", image], conversation="c")).text == "Seen."
    assert images(claude.requests[-1]) == left and images(claude.requests[-1]["messages"][0]) == (
        left == turns
    )


@pytest.mark.parametrize(
    "said",
    [
        "Unexpected value(s) `context-2099` for the `anthropic-beta` header.",
        "tools.0.custom.input_schema.type: Field required",
        "This model does not support effort level 'xhigh'.",
        "service_tier: Input should be 'auto' or 'standard_only'",
        "Schema is too complex for compilation.",
        "The files-api-2099 beta is not available.",
    ],
)
async def test_an_error_in_settings_pauses_the_run_and_withdraws_nothing(scripted, said):
    agent, claude = scripted([Call("book", {"seat": "1"}), Fault.status(400, message=said), "Booked."], book)
    with pytest.raises(ModelError) as caught:
        await agent.run("Book", conversation="c")
    assert caught.value.cause == "settings" and (await agent.resume("c")).text == "Booked."
    assert results(claude.requests[-1])[0]["content"] == "booked, reference ABC123"


@pytest.mark.parametrize(
    "fault",
    [
        Fault.status(400, message="This organization has been disabled."),
        Fault.status(400, message="Your plan has run out of images and files."),
        Fault.status(422, message="The gateway says no."),
        Fault.status(404, message="File not found"),
        Fault.status(400, message="messages.99.content.0: no such place"),
        Fault.stream_error("So", "invalid_request_error"),
    ],
    ids=lambda fault: fault.body["error"]["message"][:20],
)
async def test_an_error_that_points_at_no_message_pauses_and_withdraws_nothing(scripted, fault):
    agent, claude = scripted([Call("book", {"seat": "1"}), fault, "Booked."], book)
    with pytest.raises(ModelError) as caught:
        await agent.run(["Book", by_url("https://img.example/a.png")], conversation="c")
    assert caught.value.cause == "unrecognised" and (await agent.resume("c")).text == "Booked."
    assert_each_extends_the_last(claude.requests)


async def test_claude_is_told_to_leave_abandoned_work_though_the_next_message_was_withdrawn(scripted):
    outage = Fault.status(401)
    agent, claude = scripted([Call("book", {"seat": "1"}), outage, outage, "Hello."], book)
    for message in ("Book two seats", "Hello?"):
        with pytest.raises(ModelError):
            await agent.run(message, conversation="c")
    await agent.run("Anybody?", conversation="c")
    assert "Do not carry it on" in last_texts(claude.requests[-1])[-1]


async def test_messages_during_an_unrecognised_outage_cost_no_result(scripted):
    steps = [Call("book", {"seat": "1"})]
    agent, claude = scripted(lambda _: steps.pop() if steps else Fault.status(400, message="Disabled"), book)
    for message in ("Book", "Hello?", "Anybody?"):
        with pytest.raises(ModelError, match="Disabled"):
            await agent.run(message, conversation="c")
    steps.append("Back.")
    assert (await agent.run("Now?", conversation="c")).text == "Back."
    assert results(claude.requests[-1])[0]["content"] == "booked, reference ABC123"


@pytest.mark.parametrize("word", ["ABC123", "tablecloth", "Odd question"], ids=["result", "reply", "message"])
async def test_an_unrecognised_refusal_of_something_said_does_not_end_the_conversation(scripted, word):
    def picky(request):
        if has_begun and word in json.dumps(request["messages"]):
            return Fault.status(400, message="No")
        return Call("book", {"seat": "1"}) if last_texts(request) == ["Odd question"] else "A tablecloth."

    has_begun = False
    agent, claude = scripted(picky, book)
    await agent.run("My dog is Biscuit", conversation="c")
    has_begun = True
    with pytest.raises(ModelError):
        await agent.run("Odd question", conversation="c")
    assert (await agent.run("Hi", conversation="c")).status == "completed"
    assert word == "tablecloth" or "Biscuit" in sent(claude)


async def test_a_refusal_of_a_message_leaves_the_result_beside_it(scripted):
    bad = Fault.status(400, message="messages.2.content.1: not acceptable")
    agent, claude = scripted([Call("book", {"seat": "1"}), Fault.status(401), bad, "Booked."], book)
    for message in ("Book", "Odd"):
        with pytest.raises(ModelError):
            await agent.run(message, conversation="c")
    await agent.run("Hi", conversation="c")
    assert "ABC123" in sent(claude) and "Odd" not in sent(claude)


@pytest.mark.parametrize("value", ["wrkspc_b", " wrkspc_b\n"])
@pytest.mark.parametrize("is_given", [True, False], ids=["given client", "own client"])
async def test_a_key_for_several_workspaces_is_told_to_name_one(monkeypatch, is_given, value):
    claude = FakeClaude(["Hello."], workspaces=["wrkspc_a", "wrkspc_b"])
    with claude.serve() as url:
        for name, text in {"BASE_URL": url, "API_KEY": "fake", "WORKSPACE_ID": " "}.items():
            monkeypatch.setenv(f"ANTHROPIC_{name}", text)
        async with Agent("support", client=claude.client() if is_given else None, db=":memory:") as agent:
            with pytest.raises(ModelError, match=r"is required.*Set ANTHROPIC_WORKSPACE_ID"):
                await agent.run("Hi", conversation="c")
            monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", value)
            assert (await agent.resume("c")).text == "Hello."


@pytest.mark.parametrize(
    ("client", "fields"),
    [({"default_headers": {"Anthropic-Workspace-Id": "wrkspc_b"}}, {}), ({}, {"workspace_id": "wrkspc_b"})],
)
async def test_a_workspace_that_the_program_names_outranks_the_environment(monkeypatch, client, fields):
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_other")
    claude = FakeClaude(["Hello."], workspaces=["wrkspc_a", "wrkspc_b"])
    async with Agent("support", client=claude.client(**client), request=fields, db=":memory:") as agent:
        assert (await agent.run("Hi")).text == "Hello."


THOUGHT, HIDDEN = {"type": "thinking", "thinking": ""}, {"type": "redacted_thinking"}
EMPTY = {"type": "text", "text": ""}


@pytest.mark.parametrize(
    "start",
    [
        [THOUGHT, EMPTY, THOUGHT],
        [HIDDEN, EMPTY, EMPTY, THOUGHT, EMPTY],
        [THOUGHT, EMPTY, HIDDEN, EMPTY, THOUGHT],
    ],
)
async def test_an_empty_text_between_thinking_goes_back_as_a_space(scripted, start):
    script = [[*start, Call("book", {"seat": "1"})], [*start, "Booked.", *start], "Welcome.", "Bye."]
    agent, claude = scripted(FakeClaude(script), book)
    result = await agent.run("Book", conversation="c")
    assert (result.text, result.replies) == ("Booked.", ["Booked."])
    assert (await agent.run("Thanks", conversation="c")).text == "Welcome."
    assert claude.requests[-1]["messages"][1]["content"][1] == {"type": "text", "text": " "}
    await agent.replace(system="New rules").run("Bye", conversation="c")
    assert '" "' not in sent(claude)


@pytest.mark.parametrize(
    ("kind", "after"), [("overloaded_error", 0), ("api_error", 3), ("rate_limit_error", 40)]
)
async def test_an_error_within_a_reply_costs_what_was_reported_and_streamed(scripted, kind, after):
    broken = Fault.stream_error(Reply("word " * 400, chunk=40), kind, after)
    agent, claude = scripted(FakeClaude([broken] * 4 + ["Hello."]), limits=Limits(usd=0.25))
    result = await agent.run("Hi")
    assert result.text == "Hello." and result.cost < Decimal("0.02")
    assert result.usage.input_tokens == sum(usage["input_tokens"] for usage in claude.usages)
    assert 40 * after <= result.usage.output_tokens < 40 * after + 80
    events = [entry.event for entry in Store(agent.journal).snapshot(result.conversation).entries]
    assert [event.estimated for event in events if isinstance(event, Settled)] == [True] * 4


async def test_lost_replies_that_use_up_the_cap_are_an_outage_and_not_too_much_asked(scripted):
    agent, _ = scripted(lambda _: Fault.cut("Hello there"), limits=Limits(usd=0.25))
    with pytest.raises(ModelError) as caught:
        await agent.run("Hi")
    assert caught.value.cause == "connection"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.status(401), "authentication"),
        (Fault.status(402), "billing"),
        (Fault.status(403), "permission"),
        (Fault.status(404), "model_not_found"),
        (Fault.status(429), "rate_limit"),
        (Fault.status(500), "server"),
        (Fault.status(529), "overloaded"),
        (Fault.disconnect(), "connection"),
        (Fault.status(413), "too_long"),
        (Fault.status(400, message="messages.0.content.0: not acceptable"), "content"),
    ],
)
async def test_an_error_has_a_cause_for_programs(scripted, fault, cause):
    agent, _ = scripted(lambda _: fault)
    with pytest.raises(ModelError) as caught:
        await agent.run("Hi")
    assert caught.value.cause == cause


async def test_an_old_turn_that_the_api_stops_accepting_is_summarised(scripted):
    refused = Fault.status(400, message="messages.1.content.1: unknown block")
    agent, claude = scripted(["Odd.", "Two.", refused, "Three."])
    for message in ("One", "Two", "Three"):
        result = await agent.run(message, conversation="c")
    assert result.text == "Three." and "Odd." not in sent(claude) and "Two." in sent(claude)


async def test_an_approved_result_that_is_too_long_is_cut(scripted):
    bulky = book.replace(approval=True, handler=lambda ctx, arguments: "booked " + "word " * 9000)
    script = FakeClaude([Call("book", {"seat": "1"}), "It waits.", "Booked.", "Hello."], context=4000)
    agent, claude = scripted(script, bulky, may_refuse=True)
    [approval] = (await agent.run("Book", conversation="c")).approvals
    assert (await agent.approve(approval.id, by="ops")).text == "Booked."
    assert (await agent.run("Hi", conversation="c")).text == "Hello." and "booked word" in sent(claude)


async def test_a_notice_that_is_refused_for_good_leaves_a_record(scripted):
    script = [Call("book", {"seat": "1"}), "It waits.", Fault.status(400, message="messages.4: no"), "Hello."]
    agent, claude = scripted(script, book.replace(approval=True))
    [approval] = (await agent.run("Book", conversation="c")).approvals
    with pytest.raises(ModelError):
        await agent.approve(approval.id, by="ops")
    assert (await agent.run("Hi", conversation="c")).text == "Hello."
    assert "ABC123" not in sent(claude) and '"book", "outcome": "ok"' in last_texts(claude.requests[-1])[0]


@pytest.mark.parametrize("usd", [0.1, 0.2, 0.42])
async def test_every_pass_of_the_apis_own_compaction_is_reserved(scripted, usd):
    def two_passes(request):
        prompt, output = len(json.dumps(request)) // 4, request["max_tokens"]
        passes = [
            {"type": "compaction", "input_tokens": prompt, "output_tokens": output},
            {"type": "message", "input_tokens": prompt + output, "output_tokens": output},
        ]
        return Reply("Done.", usage={"iterations": passes})

    request = {"context_management": {"edits": [{"type": "compact_20260112"}]}}
    agent, _ = scripted(two_passes, request=request, limits=Limits(usd=usd), redact=False)
    result = await agent.run("word " * 10_000)
    assert result.text == "Done." and result.cost <= Decimal(str(usd))


async def test_a_container_is_merged_kept_and_replaced_once_it_is_gone(scripted):
    gone = Fault.status(404, message="Container container_1 has expired")
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    script = [Reply("One.", container="container_1"), "Two.", gone, "Three."]
    agent, claude = scripted(script, request={"container": skills})
    for _ in range(3):
        await agent.run("Go", conversation="c")
    kept = {**skills, "id": "container_1"}
    assert [request["container"] for request in claude.requests] == [skills, kept, kept, skills]


@pytest.mark.parametrize(
    "middleware",
    [
        lambda: BetaRefusalFallbackMiddleware([{"model": "m"}]),
        lambda: BetaAutoResumeMiddleware(max_resumes=1),
    ],
)
def test_middleware_that_would_do_nothing_is_refused_by_name(middleware):
    given = middleware()
    client = anthropic.AsyncAnthropic(api_key="test", base_url="http://127.0.0.1:9", middleware=[given])
    with pytest.raises(SetupError, match=type(given).__name__):
        Agent("support", client=client)


async def test_the_order_of_the_tools_does_not_change_the_prefix(scripted):
    tools = [
        book,
        book.replace(name="cancel"),
        WEB_SEARCH,
        {"type": "web_fetch_20250910", "name": "web_fetch"},
    ]
    agent, claude = scripted(["One.", "Two."], *tools)
    await agent.run("Hi", conversation="c")
    await agent.replace(tools=tools[::-1]).run("Hi", conversation="c")
    assert_each_extends_the_last(claude.requests)


@pytest.mark.parametrize(("choice", "kind"), [("auto", "auto"), ("any", "any")])
async def test_one_call_at_a_time_is_asked_for(scripted, choice, kind):
    script = [Call("book", {"seat": "1"}), "Booked."]
    agent, claude = scripted(script, book, parallel_calls=False, model="claude-haiku-5-5")
    assert outcomes(await agent.run("Book", tool_choice=choice)) == ["ok"]
    assert claude.requests[0]["tool_choice"] == {"type": kind, "disable_parallel_tool_use": True}


@pytest.mark.parametrize("usage", [None, 0], ids=["missing", "zeros"])
async def test_a_reply_without_usage_costs_its_reservation(scripted, usage):
    kinds = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    agent, _ = scripted(
        lambda _: Reply("Hi", usage=dict.fromkeys(kinds, usage)), limits=Limits(user_usd_per_day=0.4)
    )
    runs = [await agent.run("Go", user="a") for _ in range(4)]
    events = [entry.event for entry in Store(agent.journal).snapshot(runs[0].conversation).entries]
    assert [event.estimated for event in events if isinstance(event, Responded)] == [True]
    assert [run.reason for run in runs] == [None, None, None, "user_usd_per_day"]
    assert Decimal("0.39") < sum(run.cost for run in runs) <= Decimal("0.4")


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4.6", "anthropic/claude-haiku-4.5"])
async def test_a_gateways_name_for_a_model_has_a_price(scripted, model):
    agent, _ = scripted(["Hi"], model=model, limits=Limits(usd=1))
    assert (await agent.run("Go")).cost > 0
