"""Gates, rules, the log and the tool see the same values, defaults included."""

import itertools
import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel

from tests.agents import last_texts, outcomes
from toolrail import SetupError, Tool, tool
from toolrail.rules import Total
from toolrail.testing import Call
from toolrail.tools import InvalidArguments

EUROS = {"type": "integer", "default": 500}
PAYMENT = {"type": "object", "properties": {"euros": EUROS}}


def from_schema(schema, handler=lambda ctx, arguments: arguments, **options):
    return Tool.from_schema({"name": "pay", "input_schema": schema}, handler, effect="write", **options)


def holding(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    "parameters",
    [
        {"euros": EUROS},
        PAYMENT,
        {**holding(euros={"$ref": "#/$defs/Euros"}), "$defs": {"Euros": EUROS}},
        {"euros": Annotated[int, Field(default=500)]},
    ],
)
async def test_a_programs_default_reaches_its_gate_and_the_reviewer(scripted, parameters):
    pay = Tool.from_command(
        ["echo", "{euros}"],
        parameters,
        name="pay",
        effect="write",
        approval=lambda ctx, arguments: arguments.get("euros", 0) > 100,
    )
    agent, _ = scripted([Call("pay", {}), "It waits.", "Paid."], pay)
    [approval] = (await agent.run("Pay", user="erika")).approvals
    assert approval.arguments == {"euros": 500}
    [call] = (await agent.approve(approval.id, by="ops")).calls
    assert (call.arguments, call.output) == ({"euros": 500}, "500\n")


def test_a_programs_default_that_no_check_would_see_is_refused():
    with pytest.raises(SetupError, match="the default '500' is no valid value of euros"):
        Tool.from_command(["echo", "{euros}"], {"euros": {**EUROS, "default": "500"}}, effect="write")
    schema = {**holding(euros=EUROS, to={"type": "string"}), "dependentRequired": {"euros": ["to"]}}
    pay = Tool.from_command(["echo", "{euros}", "--to={to}"], schema, effect="write")
    with pytest.raises(InvalidArguments, match="`euros` is required"):
        pay.validate({})


def method(kind, euros):
    return {**holding(kind={"const": kind}, euros={**EUROS, "default": euros}), "required": ["kind"]}


@pytest.mark.parametrize(
    ("schema", "sent", "filled"),
    [
        (PAYMENT, {}, {"euros": 500}),
        (PAYMENT, {"euros": 0}, {"euros": 0}),
        (holding(a=PAYMENT), {"a": {}}, {"a": {"euros": 500}}),
        (holding(a=PAYMENT), {}, {}),
        (holding(a={**PAYMENT, "default": {}}), {}, {"a": {"euros": 500}}),
        (holding(a={"items": PAYMENT}), {"a": [{}, {"euros": 1}]}, {"a": [{"euros": 500}, {"euros": 1}]}),
        (holding(a={"prefixItems": [{}, PAYMENT]}), {"a": [{}, {}, {}]}, {"a": [{}, {"euros": 500}, {}]}),
        ({"additionalProperties": PAYMENT}, {"a": {}}, {"a": {"euros": 500}}),
        ({"patternProperties": {"^a": PAYMENT}}, {"a": {}, "b": {}}, {"a": {"euros": 500}, "b": {}}),
        ({"allOf": [{"$ref": "#/definitions/P"}], "definitions": {"P": PAYMENT}}, {}, {"euros": 500}),
        (holding(euros={"allOf": [EUROS], "default": 7}), {}, {"euros": 7}),
        (holding(a={"anyOf": [{"type": "null"}, PAYMENT]}), {"a": {}}, {"a": {"euros": 500}}),
        ({"oneOf": [method("card", 1), method("cash", 2)]}, {"kind": "cash"}, {"kind": "cash", "euros": 2}),
        ({"if": {"required": ["all"]}, "then": PAYMENT}, {"all": True}, {"all": True, "euros": 500}),
        ({"if": {"required": ["all"]}, "then": PAYMENT}, {}, {}),
        ({"dependentSchemas": {"all": PAYMENT}}, {"all": True}, {"all": True, "euros": 500}),
        (holding(**{"page[size]": EUROS}), {}, {"page[size]": 500}),
        (holding(next={"$ref": "#", "default": {}}), {"next": {}}, {"next": {}}),
        (holding(parts={"items": {"$ref": "#"}, "default": []}), {}, {"parts": []}),
    ],
)
def test_a_schemas_defaults_are_filled_in_wherever_they_apply(schema, sent, filled):
    pay = from_schema(schema)
    arguments = pay.validate(sent)
    assert arguments.data == arguments.values == filled
    assert pay.validate(json.loads(json.dumps(filled))).data == filled


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "integer", "default": "ten"},
        {"type": "string", "format": "date", "default": ""},
        {"enum": ["a"], "default": "b"},
        {"type": "string", "default": None},
        {"type": ["string", "null"], "default": None},
    ],
)
def test_a_null_or_invalid_default_is_left_out_and_the_others_are_not(odd):
    assert from_schema(holding(odd=odd, euros=EUROS)).validate({}).values == {"euros": 500}


def test_defaults_cannot_grow_a_call_past_its_limit():
    pay = from_schema(holding(a={"items": holding(note={"default": "x" * 1000})}))
    with pytest.raises(InvalidArguments, match="1,000,000 bytes of JSON, with their defaults"):
        pay.validate({"a": [{}] * 2000})


async def test_a_default_and_its_value_are_one_call(scripted):
    script = [Call("pay", {}), Call("pay", {"euros": 500}), "Paid."]
    agent, _ = scripted(script, from_schema(PAYMENT))
    assert outcomes(await agent.run("Pay", user="erika")) == ["ok", "duplicate"]


class Payment(BaseModel):
    euros: Decimal = Decimal("500.00")
    note: str | None = None


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)
    euros: int = 500


@dataclass
class Batch:
    payment: Payment


@pytest.mark.parametrize(
    ("kind", "sent", "path"),
    [
        (Payment, {"it": {}}, "it.euros"),
        (list[Payment], {"it": [{}]}, "it.euros"),
        (RootModel[list[Payment]], {"it": [{}]}, "it.euros"),
        (Batch, {"it": {"payment": {}}}, "it.payment.euros"),
        (Annotated[Payment, Field(default=Payment())], {}, "it.euros"),
        (Annotated[Frozen, Field(default=Frozen())], {}, "it.euros"),
    ],
)
async def test_a_rule_counts_the_default_of_a_model(scripted, kind, sent, path):
    @tool(effect="write", rules=[Total(path, at_most=100, otherwise="approval")])
    def pay(it: kind): ...

    agent, _ = scripted([Call("pay", sent), "It waits."], pay)
    [approval] = (await agent.run("Pay", user="erika")).approvals
    assert "500 of 100" in approval.cause and "500" in json.dumps(approval.arguments)


class Unset(Enum):
    UNSET = "unset"


class Patch(BaseModel):
    city: str | None = None
    street: str | None = None
    phone: str = Unset.UNSET
    floor: int = Field(-1, ge=0)
    newsletter: bool = False


async def test_an_approved_patch_still_tells_what_was_given(scripted):
    @tool(effect="write", approval=True)
    def update(patch: Patch) -> dict:
        return patch.model_dump(exclude_unset=True)

    agent, _ = scripted([Call("update", {"patch": {"city": None}}), "It waits.", "Done."], update)
    [approval] = (await agent.run("Forget my city", user="erika")).approvals
    assert approval.arguments == {"patch": {"city": None, "newsletter": False}}
    assert (await agent.approve(approval.id, by="ops")).calls[0].output == {"city": None}


class Transfer(BaseModel):
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)
    euros: int = 500
    note: str | None = None


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)], {}),
        (Annotated[int, Field(default_factory=itertools.count(500).__next__)], {}),
        (Transfer, {"it": {}}),
        (list[Transfer], {"it": [{}, {"note": None}]}),
    ],
)
async def test_a_generated_default_runs_as_it_was_approved_and_hides_no_repeat(scripted, kind, sent):
    seen = []

    @tool(effect="write", approval=True)
    def pay(it: kind) -> dict:
        return {"it": it}

    def guard(ctx, call) -> None:
        seen.append(call.arguments["it"])

    agent, _ = scripted([Call("pay", sent), Call("pay", sent), "It waits.", "Paid."], pay, guards=[guard])
    [approval] = (await agent.run("Pay", user="erika")).approvals
    [call] = [it for it in (await agent.approve(approval.id, by="ops")).calls if it.outcome == "ok"]
    assert call.arguments == approval.arguments
    assert pay.validate(call.output).values["it"] == seen[0] == seen[-1]
    assert repr(getattr(seen[0], "model_fields_set", 0)) == repr(getattr(seen[-1], "model_fields_set", 0))


@pytest.mark.parametrize("personal", ["erika@example.org", "4242 4242 4242 4242", "+49 30 901820"])
async def test_a_generated_default_is_kept_beside_a_masked_value(scripted, personal):
    got = []

    @tool(effect="write", approval=True)
    def pay(to: str, it: Transfer):
        got.append((to, str(it.reference)))

    def asks(request):
        return Call("pay", {"to": last_texts(request)[-1], "it": {}})

    agent, _ = scripted([asks, "It waits.", "Paid."], pay)
    [approval] = (await agent.run(personal, user="erika")).approvals
    await agent.approve(approval.id, by="ops")
    assert got == [(personal, approval.arguments["it"]["reference"])]


async def test_a_rule_counts_what_a_factory_gives(scripted):
    @tool(effect="write", rules=[Total("euros", at_most=100, otherwise="approval")])
    def pay(euros: Annotated[int, Field(default_factory=lambda: 500)]): ...

    agent, _ = scripted([Call("pay", {}), "It waits."], pay)
    assert "500 of 100" in (await agent.run("Pay", user="erika")).approvals[0].cause


async def test_a_generated_default_hides_no_twin_that_is_in_doubt(scripted):
    @tool(effect="write")
    def pay(it: Transfer):
        raise ConnectionError

    agent, _ = scripted([Call("pay", {"it": {}}), "Unclear."] * 2, pay)
    assert [outcomes(await agent.run("Pay", user="erika")) for _ in range(2)] == [["unknown"], ["blocked"]]


async def test_an_edit_is_refused_if_a_validator_would_convert_it_again(scripted):
    @tool(effect="write", approval=True)
    def pay(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> int:
        return amount

    agent, _ = scripted([Call("pay", {"amount": 40}), "It waits.", "Paid."], pay)
    [approval] = (await agent.run("Pay", user="erika")).approvals
    with pytest.raises(SetupError, match="change their own output"):
        await agent.approve(approval.id, by="ops", arguments={"amount": 3000})
    assert (await agent.approve(approval.id, by="ops")).calls[0].output == 4000
