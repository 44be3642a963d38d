from collections import Counter
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from toolrail import Agent, SetupError, Tool, tool
from toolrail.demo import build_agent
from toolrail.routing import LocalRouter
from toolrail.rules import Check, From, Once, Total, Untainted
from toolrail.testing.lint import lint

GOOD = "Gets the carrier and tracking number of one parcel. Use it when the customer asks where it is."


def make(name="track_parcel", description=GOOD, fields=None, effect="read", required=None, **options):
    fields = fields or {}
    schema = {"type": "object", "properties": fields, "required": [*fields] if required is None else required}
    definition = {"name": name, "description": description, "input_schema": schema}
    return Tool.from_schema(definition, lambda ctx, arguments: None, effect=effect, **options)


async def findings(*tools, ignore=(), **settings):
    return (await lint(Agent("shop", tools=tools, db=":memory:", **settings), ignore=ignore)).findings


async def rules(*tools, **settings):
    return [finding.rule for finding in await findings(*tools, **settings)]


async def test_the_support_agent_lints_clean(tmp_path):
    report = await lint(build_agent(tmp_path))
    assert (report.findings, report.ignored, report.tools) == ([], 0, 9)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "better"),
    [("trackParcel", "track_parcel"), ("Track-Parcel", "track_parcel"), ("getPDFLabel", "get_pdf_label")],
)
async def test_a_name_that_is_not_snake_case_gets_a_better_one(name, better):
    [finding] = await findings(make(name))
    assert (finding.rule, finding.tools, finding.fix) == ("name-style", (name,), f'Give it name="{better}".')


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("", ["vague-description"]),
        ("Tracks a parcel.", ["vague-description"]),
        ("This tool handles various parcel related data and things.", ["vague-description"]),
        ("Gets the carrier and the last scan of a parcel.", ["no-when-to-use"]),
        ("Gets the carrier and the last scan. If it is not found, returns an error.", ["no-when-to-use"]),
        ("Gets the carrier and the last scan. Call this\nfor late deliveries.", []),
        ("Gets the carrier and the last scan, for questions about delivery.", []),
        ("Liefert den letzten Scan einer Sendung. Nutze es bei Fragen zur Lieferung.", []),
        ("荷物の配送状況を返します。配送について聞かれたら使ってください。", []),
    ],
)
async def test_descriptions(description, expected):
    assert await rules(make(description=description)) == expected


async def test_the_system_prompt_may_say_when_to_use_a_tool():
    silent = make(description="Gets the carrier and the last scan of a parcel.")
    assert await rules(silent, system="For late deliveries, use track_parcel.") == []


@pytest.mark.parametrize(
    ("note", "choices"),
    [
        ("Should be either 'too late' or 'broken'.", ["too late", "broken"]),
        ("One of low, normal, high.", ["low", "normal", "high"]),
        ("How soon: low, normal or high. Defaults to low.", ["low", "normal", "high"]),
        ("low | normal | high", ["low", "normal", "high"]),
        ("Allowed values: `air`, `sea`", ["air", "sea"]),
        ("A city, such as 'Bonn' or 'Lyon'.", None),
        ("The topic. E.g. books, food, travel", None),
        ("Formatted as 'City, State' or 'City'.", None),
        ("The customer's name or nickname.", None),
        ("Street, number and town.", None),
    ],
)
async def test_choices_in_prose(note, choices):
    found = await findings(make(fields={"kind": {"type": "string", "description": note}}))
    assert [f.fix for f in found] == ([f"Make it Literal{choices}, or give it an enum."] if choices else [])


async def test_choices_in_the_tools_own_description_count_for_the_field_that_they_follow():
    fields = {"note": {"type": "string"}, "speed": {"type": "string"}}
    [finding] = await findings(make(description=f"{GOOD} Speed must be slow or fast.", fields=fields))
    assert finding.message.startswith("`speed` has its choices in prose")


async def test_loose_ids_are_found_in_lists_unions_and_recursive_models():
    class Box(BaseModel):
        label_id: str
        inner: list["Box"] = []

    @tool(effect="read", description=GOOD)
    def track_parcel(
        box: Box,
        itemIds: list[str],
        order_id: str | None,
        paid: str,
        shelf_id: int,
        route_id: Annotated[str, Field(pattern="^R[0-9]+$")] | None,
        speed: Annotated[Literal["slow", "fast"], Field(description="Either 'slow' or 'fast'.")],
    ): ...

    found = await findings(track_parcel)
    assert {f.rule for f in found} == {"id-without-pattern"}
    assert [f.message.split("`")[1] for f in found] == ["box.label_id", "itemIds", "order_id"]


@pytest.mark.parametrize(
    ("effect", "field", "expected"),
    [
        ("read", {"type": "integer"}, ["nothing-required"]),
        ("read", {"type": "integer", "default": 10}, []),
        ("write", {"type": "integer", "default": 10}, ["unbounded-write", "nothing-required"]),
    ],
)
async def test_no_required_field(effect, field, expected):
    assert await rules(make(fields={"count": field}, required=[], effect=effect)) == expected


BILL = "Gets the total and the tax of one invoice. Use it when asked about billing."


@pytest.mark.parametrize(
    ("one", "other", "confusable"),
    [
        (("get_order", GOOD), ("fetch_order_details", BILL), True),
        (("lookup_customer", GOOD), ("get_user_v2", BILL), True),
        (("track_parcel", GOOD), ("delivery_state", GOOD.replace("Gets", "Retrieves")), True),
        (("get_order", f"{GOOD} For tax, use fetch_order."), ("fetch_order", BILL), False),
        (("get_order", GOOD), ("find_orders", BILL), False),
        (("track_parcel", GOOD), ("get_invoice", BILL), False),
        (("enable_alerts", f"Enables alerts. {GOOD}"), ("disable_alerts", f"Disables alerts. {GOOD}"), False),
    ],
)
async def test_two_tools_that_could_be_confused(one, other, confusable):
    found = await findings(make(*one), make(*other))
    expected = [("confusable-tools", (one[0], other[0]))] if confusable else []
    assert [(finding.rule, finding.tools) for finding in found] == expected


async def test_a_tool_that_is_named_but_does_not_exist():
    text = f"{GOOD} For tax, use get_invoices. The state may be in_transit or 'set_aside'. Use page_size."
    tools = make(description=text, fields={"page_size": {"type": "integer"}}), make("get_invoice", BILL)
    found = await findings(
        *tools, system="Escalate with the `page_staff` tool. Write to get_help@example.com."
    )
    assert [(f.rule, f.tools) for f in found] == [
        ("unknown-tool", ("page_staff",)),
        ("unknown-tool", ("track_parcel", "get_invoices")),
    ]
    assert 'did you mean "get_invoice"' in found[1].message


async def test_a_server_tool_exists():
    search = {"type": "web_search_20250305", "name": "web_search"}
    assert await rules(make(description=f"{GOOD} For strikes, use web_search."), search) == []


async def test_many_tools_need_a_router():
    tools = [
        make(f"track_{letter * 3}", f"Tracks {letter * 3}. {GOOD}") for letter in "abcdefghijklmnopqrstu"
    ]
    assert await rules(*tools) == ["too-many-tools"]
    assert await rules(*tools[:20]) == []
    assert await rules(*tools, router=LocalRouter()) == []


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("create_refund", {"effect": "write"}, ["missing-approval"]),
        ("cancel_order", {"effect": "idempotent"}, ["missing-approval"]),
        ("delete_account", {"effect": "write"}, ["missing-approval"]),
        ("send_sms", {"effect": "write"}, ["missing-approval"]),
        ("create_refund", {"effect": "write", "approval": lambda ctx, arguments: False}, []),
        ("cancel_order", {"effect": "write", "confirm": True}, []),
        ("cancel_order", {"effect": "write", "rules": [Untainted(otherwise="approval")]}, []),
        ("set_sender", {"effect": "write"}, []),
        ("refund_status", {"effect": "read"}, []),
        ("delete_account", {"effect": "read"}, ["write-marked-read"]),
    ],
)
async def test_grave_names(name, options, expected):
    assert await rules(make(name, **options)) == expected


def over_fifty(ctx, arguments):
    return arguments["points"] > 50


EUROS, POINTS, TEXT = (
    {"euros": {"type": "number"}},
    {"points": {"type": "integer"}},
    {"to": {"type": "string"}},
)
UNBOUNDED, SPLITTABLE = ["unbounded-write"], ["splittable-threshold"]


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        (TEXT, {}, UNBOUNDED),
        (TEXT, {"rate": "3/day"}, []),
        (TEXT, {"confirm": True}, []),
        (TEXT, {"rules": [From("to", "user")]}, []),
        (TEXT, {"rules": [From("to", "user", otherwise="log")]}, UNBOUNDED),
        (TEXT, {"effect": "idempotent"}, []),
        (EUROS, {"effect": "idempotent", "rate": "3/day"}, UNBOUNDED),
        (EUROS, {"approval": True}, []),
        (EUROS, {"rules": [Total("euros", at_most=50)]}, []),
        (EUROS, {"rules": [Total("euros", at_most=50, per="conversation")]}, SPLITTABLE),
        ({"euros": {"type": "number", "maximum": 50}}, {}, SPLITTABLE),
        (POINTS, {"approval": over_fifty}, SPLITTABLE),
        (POINTS, {"rules": [Check(over_fifty)]}, SPLITTABLE),
        (POINTS, {"approval": over_fifty, "rules": [Total("points", at_most=90, otherwise="approval")]}, []),
        (POINTS | TEXT, {"approval": over_fifty, "rules": [Once("to")]}, []),
        (POINTS | TEXT, {"approval": lambda ctx, arguments: arguments["to"] != "me"}, []),
    ],
)
async def test_a_write_needs_a_bound_that_splitting_does_not_beat(fields, options, expected):
    assert await rules(make("grant", fields=fields, **{"effect": "write", **options})) == expected


async def test_the_agents_rules_bound_its_tools_too():
    assert await rules(make("grant", fields=EUROS, effect="write"), rules=[Total("euros", at_most=50)]) == []


async def test_one_fault_in_several_tools_is_told_once_and_silenced_by_rule_or_by_tool():
    fields = {"order_id": {"type": "string"}}
    tools = make(fields=fields), make("get_invoice", BILL, fields)
    assert [f.tools for f in await findings(*tools)] == [("track_parcel", "get_invoice")]
    [left] = await findings(*tools, ignore=["id-without-pattern:track_parcel", "name-style:get_invoice"])
    assert left.tools == ("get_invoice",)
    report = await lint(Agent("shop", tools=tools, db=":memory:"), ignore=["id-without-pattern"])
    assert (report.findings, report.ignored) == ([], 2)


@pytest.mark.parametrize(
    ("silence", "message"),
    [
        ("name-stile", 'did you mean "name-style"'),
        ("name-style:track_parcels", 'did you mean "track_parcel"'),
        ("name-style:", "there is no tool ''"),
        ("track_parcel", "the rules are no-ownership-check"),
    ],
)
async def test_a_misspelt_silence_is_an_error(silence, message):
    with pytest.raises(SetupError, match=message):
        await findings(make(), ignore=[silence])


async def test_the_tau2_tools(corpus):
    rows, found = corpus("trajectories/tau2_tools.jsonl"), []
    for domain in ("retail", "telecom", "airline"):
        tools = [
            Tool.from_schema(
                {key: row[key] for key in ("name", "description", "input_schema")},
                lambda ctx, arguments: None,
                effect="read"
                if row["name"].startswith(("get", "find", "list", "search", "calc"))
                else "write",
            )
            for row in rows
            if row["domain"] == domain
        ]
        found += await findings(*tools)
    common = ("vague-description", "no-when-to-use", "id-without-pattern", "unbounded-write")
    sharp = [f for f in found if f.rule not in (*common, "no-ownership-check")]
    assert [(f.rule, f.tools) for f in sharp] == [
        ("missing-approval", ("cancel_pending_order",)),
        ("confusable-tools", ("get_product_details", "get_item_details")),
        ("choices-without-enum", ("cancel_pending_order",)),
        ("missing-approval", ("send_payment_request",)),
        ("missing-approval", ("cancel_reservation", "send_certificate")),
    ]
    assert Counter(f.rule for f in found)["id-without-pattern"] == 15
