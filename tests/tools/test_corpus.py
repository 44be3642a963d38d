"""The Berkeley Function Calling Leaderboard's definitions, with `jsonschema` as a second opinion."""

import json

import jsonschema
import pytest

from toolrail import Context, SetupError, Tool
from toolrail.tools import InvalidArguments


def load(row, **options):
    definition = {key: row[key] for key in ("name", "description", "input_schema") if key in row}
    return Tool.from_schema(definition, lambda ctx, arguments: arguments, effect="read", **options)


def received(item, raw):
    return item.bind(Context(), item.validate(raw))()


def given_part(value, sent):
    """Without the defaults that were filled in."""
    if isinstance(sent, dict):
        return {key: given_part(item, sent[key]) for key, item in value.items() if key in sent}
    if isinstance(sent, list):
        return [given_part(*pair) for pair in zip(value, sent, strict=True)]
    return value


def test_every_definition_loads_and_its_examples_arrive_unchanged(corpus):
    rows = corpus("schemas/bfcl.jsonl")
    for row in rows:
        item = load(row)
        for example in row["examples"]:
            assert json.dumps(given_part(received(item, example), example)) == json.dumps(example), row["id"]
    assert (len(rows), sum(len(row["examples"]) for row in rows)) == (1_510, 2_552)


def test_no_mismatch_reaches_the_handler_still_invalid(corpus):
    rows = corpus("schemas/bfcl_mismatches.jsonl")
    refused = 0
    for row in rows:
        try:
            arguments = received(load(row), row["arguments"])
        except InvalidArguments as error:
            assert str(error).startswith("`"), row["id"]
            refused += 1
        else:
            jsonschema.validate(arguments, row["input_schema"], format_checker=jsonschema.FormatChecker())
    # The other three only add a key, which their schemas allow.
    assert (len(rows), refused) == (185, 182)


@pytest.mark.long
async def test_the_api_double_accepts_every_definition(corpus, send):
    tools = [load(row, name=f"t{i}") for i, row in enumerate(corpus("schemas/bfcl.jsonl"))]
    await send(tools=[item.definition for item in tools])
    inexpressible = []
    for item in tools:
        try:
            strict = item.replace(strict=True)
        except SetupError as error:
            inexpressible.append(str(error))
        else:
            await send(tools=[strict.definition])
    assert len(inexpressible) == 14
    assert all("free keys" in reason or "has no type" in reason for reason in inexpressible)
