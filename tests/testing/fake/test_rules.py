"""Each rule, through the real SDK: a request that breaks it, and near misses that do not."""

import base64
import io

import anthropic
import pytest
from PIL import Image

from toolrail.testing import FakeClaude, Reply

MARK = {"type": "ephemeral"}
HOUR = {**MARK, "ttl": "1h"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "x"}}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "from-another-account"}
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
REFERENCE = {"type": "tool_reference", "tool_name": "later"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "find"}}
WAIT = {"type": "wait_20261101", "name": "wait"}
BUDGET = {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
STRING = {"type": "string"}
OLD = {"model": "claude-haiku-4-5"}


def text(words="hi", **fields):
    return {"type": "text", "text": words, **fields}


def call(id="a", **fields):
    return {"type": "tool_use", "id": id, "name": "find", "input": {}, **fields}


def result(id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **fields}


def talk(*turns, **fields):
    """Turns alternate from the user's on, unless they name their role."""
    roles = ("user", "assistant")
    named = [turn if isinstance(turn, tuple) else (roles[i % 2], turn) for i, turn in enumerate(turns)]
    return {"messages": [{"role": role, "content": content} for role, content in named], **fields}


def answer(*blocks, **fields):
    return talk("hi", [call()], list(blocks), **fields)


def tool(name="find", **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields}


def schema(value, **fields):
    return {"tools": [tool(input_schema=value, **fields)]}


def closed(properties, **fields):
    return {"type": "object", "properties": properties, "additionalProperties": False, **fields}


def strict(value, **fields):
    return schema(closed({"x": value}, **fields), strict=True)


def strict_tools(count):
    return {"tools": [tool(f"t{i}", strict=True, input_schema=closed({})) for i in range(count)]}


def many(count, value):
    return schema(closed({f"p{i}": value for i in range(count)}), strict=True)


def forced(kind, **fields):
    return {"tools": [tool()], "tool_choice": {"type": kind}, **fields}


def output(value):
    return {"output_config": {"format": {"type": "json_schema", "schema": value}}}


LATER = [tool(), tool("later", defer_loading=True)]
NULLABLE = {"type": ["string", "null"]}

REFUSED = {
    "unanswered call": (answer(text()), "without `tool_result`"),
    "one of two calls unanswered": (talk("hi", [call(), call("b")], [result()]), "immediately after: b"),
    "call at the end": (talk("hi", [call()], **OLD), "without `tool_result`"),
    "result a turn late": (talk("hi", [call()], "wait", "ok", [result()]), "without `tool_result`"),
    "result without a call": (talk([result()]), "unexpected `tool_use_id`"),
    "two results for a call": (answer(result(), result()), "unexpected `tool_use_id`"),
    "text before a result": (answer(text(), result()), "must come before"),
    "text during a server call": (talk("hi", [SEARCH, call()], [result(), text()]), "still open"),
    "repeated call id": (talk("hi", [call()], [result()], [call()], [result()]), "must be unique"),
    "call id with a dot": (talk("hi", [call("a.b")], [result("a.b")]), "id: String should match"),
    "call input as text": (talk("hi", [call(input="{}")], [result()]), "input: Input should be dict"),
    "call from the user": (talk([call()]), "not allowed in user"),
    "empty error": (answer(result(is_error=True, content="")), "cannot be empty"),
    "error with an image": (answer(result(is_error=True, content=[IMAGE])), "must be text"),
    "status and is_error": (answer(result(is_error=False, status="completed")), "together"),
    "unknown status": (answer(result(status="paused")), "status: must be"),
    "running without wait": (answer(result(status="running")), "wait tool"),
    "audio in a result": (answer(result(content=[{"type": "audio"}])), "not allowed in tool_result"),
    "object as a result": (answer(result(content={"a": 1})), "content: Input should be"),
    "svg": (talk([{**IMAGE, "source": {**IMAGE["source"], "media_type": "image/svg+xml"}}]), "media_type"),
    "no messages": (talk(), "between 1 and"),
    "empty string": (talk(""), "must be non-empty"),
    "empty text block": (talk([text(), text("")]), "must be non-empty"),
    "empty text in a result": (answer(result(content=[text("")])), "must be non-empty"),
    "empty system block": ({"system": [text("")]}, "must be non-empty"),
    "empty message": (talk("hi", [], "hi"), "non-empty content"),
    "only whitespace": (talk(" \n"), "non-empty content"),
    "turn ending in thinking": (talk("hi", [text(), THOUGHT], "hi"), "cannot be `thinking`"),
    "unsigned thinking": (talk("hi", [{**THOUGHT, "signature": ""}, text()], "hi"), "Invalid `signature`"),
    "unknown block field": (talk([text(parsed_output=None)]), "parsed_output: Extra inputs"),
    "null caller": (talk("hi", [call(caller=None)], [result()]), "caller: Input should be"),
    "unknown request field": ({"colour": "red"}, "colour: Extra inputs"),
    "unknown tool field": ({"tools": [tool(output_schema={})]}, "output_schema: Extra inputs"),
    "unknown role": (talk(("tool", "hi")), "role: must be"),
    "document from Claude": (talk("hi", [DOCUMENT], "hi"), "not allowed in assistant"),
    "citations from the user": (talk([text(citations=[{"type": "char_location"}])]), "citations"),
    "system message first": (talk(("system", "x"), ("user", "hi")), "system message goes"),
    "system message before a user's": (talk("hi", ("system", "x"), "hi"), "system message goes"),
    "tool addition on an old model": (talk("hi", ("system", [ADDITION]), tools=[tool()], **OLD), "adding"),
    "prefill": (talk("hi", "{"), "prefill"),
    "temperature": ({"temperature": 1}, "temperature"),
    "top_p": ({"top_p": 1}, "top_p"),
    "top_k": ({"top_k": 1}, "top_k"),
    "max_tokens too high": ({"max_tokens": 128_001}, "max_tokens"),
    "max_tokens too high for Haiku 4.5": ({"max_tokens": 64_001, **OLD}, "max_tokens"),
    "negative max_tokens": ({"max_tokens": -1}, "max_tokens"),
    "long prompt": (talk("x" * 800_004, **OLD), "prompt is too long: 200001 tokens > 200000"),
    "effort on Haiku 4.5": ({"output_config": {"effort": "low"}, **OLD}, "effort"),
    "budget thinking": (BUDGET, "thinking.type"),
    "budget above max_tokens": ({**BUDGET, **OLD, "max_tokens": 1024}, "budget_tokens"),
    "thinking off": ({"thinking": {"type": "disabled"}}, "thinking.type"),
    "thinking off at top effort": (
        {"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}, "output_config": {"effort": "max"}},
        "cannot be disabled",
    ),
    "forcing any": (forced("any"), "not supported by this model"),
    "forcing one": (forced("", tool_choice={"type": "tool", "name": "find"}), "not supported by this model"),
    "forcing with a budget": (forced("any", **BUDGET, **OLD), "forces tool use"),
    "forcing a missing tool": (forced("", tool_choice={"type": "tool", "name": "x"}, **OLD), "not among"),
    "forcing with no tools": (forced("any", tools=[], **OLD), "when there are tools"),
    "unknown choice": (forced("required"), "tool_choice.type"),
    "name with a dot": ({"tools": [tool("a.b")]}, "name: String should match"),
    "name with a final newline": ({"tools": [tool("a\n")]}, "name: String should match"),
    "long name": ({"tools": [tool("a" * 65)]}, "name: String should match"),
    "repeated name": ({"tools": [tool(), tool()]}, "must be unique"),
    "root that is no object": (schema(STRING), "should be 'object'"),
    "root oneOf": (schema({"type": "object", "oneOf": [{}]}), "top level"),
    "malformed schema": (schema(closed({"x": {"type": "float"}})), "not a valid JSON Schema"),
    "key with brackets": (schema(closed({"page[size]": STRING})), "should match pattern"),
    "nested key with a space": (schema(closed({"x": closed({"a b": STRING})})), "should match pattern"),
    "wrong example": (schema(closed({"x": STRING}), input_examples=[{"x": 1}]), "input_examples.0"),
    "strict open object": (strict({"type": "object"}), "additionalProperties"),
    "strict length": (strict({**STRING, "maxLength": 3}), "'maxLength'"),
    "strict bound in a list": (strict({"type": "array", "items": {"minimum": 1}}), "'minimum'"),
    "strict minItems": (strict({"type": "array", "minItems": 2}), "'minItems'"),
    "strict oneOf": (strict({"oneOf": [STRING]}), "'oneOf'"),
    "strict anyOf with type": (strict({**STRING, "anyOf": [STRING]}), "'anyOf' next to"),
    "strict format": (strict({**STRING, "format": "binary"}), "format 'binary'"),
    "strict enum of lists": (strict({"enum": [[1]]}), "not scalar"),
    "strict lookahead": (strict({**STRING, "pattern": "^(?!a)"}), "'pattern'"),
    "strict backreference": (strict({**STRING, "pattern": r"(a)\1"}), "'pattern'"),
    "strict word boundary": (strict({**STRING, "pattern": r"\ba"}), "'pattern'"),
    "strict nullable": (strict({**STRING, "nullable": True}), "'nullable'"),
    "strict recursion": (strict({"$ref": "#"}), "recursive"),
    "strict external ref": (strict({"$ref": "other.json"}), "does not point"),
    "strict dangling ref": (strict({"$ref": "#/$defs/Gone"}), "does not point"),
    "21 strict tools": (strict_tools(21), "strict tools (21)"),
    "25 optional parameters": (many(25, STRING), "optional parameters (25)"),
    "17 unions": (many(17, NULLABLE), "union types (17)"),
    "output format with a bound": (output(closed({"x": {"maximum": 3}})), "'maximum'"),
    "five marks": (talk([text(cache_control=MARK)] * 5), "Found 5"),
    "four marks and the automatic one": (talk([text(cache_control=MARK)] * 4, cache_control=MARK), "Found 5"),
    "1h after 5m": ({"system": [text(cache_control=MARK)], "cache_control": HOUR}, "1h mark"),
    "unknown ttl": ({"cache_control": {**MARK, "ttl": "1d"}}, "ttl"),
    "mark inside a result": (answer(result(content=[text(cache_control=MARK)])), "not inside"),
    "mark on thinking": (talk("hi", [{**THOUGHT, "cache_control": MARK}, text()], "hi"), "Extra inputs"),
    "all tools deferred": ({"tools": LATER[1:]}, "At least one"),
    "mark on a deferred tool": ({"tools": [tool(), {**LATER[1], "cache_control": MARK}]}, "cannot have"),
    "undefined reference": (answer(result(content=[REFERENCE]), tools=[tool()]), "'later' not found"),
}

ACCEPTED = {
    "results in any order, then text": talk("hi", [call(), call("b")], [result("b"), result(), text()]),
    "results over two messages": talk("hi", [call(), call("b")], [result()], ("user", [result("b")])),
    "empty result": answer(result(content="")),
    "whitespace beside a call": talk("hi", [text("\n"), call()], [result()]),
    "null where it is optional": talk("hi", [text(citations=None, cache_control=None)], "hi"),
    "a kind of block from the future": talk("hi", [{"type": "hologram", "x": 1}], "hi"),
    "another account's thinking": talk("hi", [THOUGHT, text()], "hi"),
    "paused server call": talk("hi", [SEARCH]),
    "finished server call": talk("hi", [SEARCH, FOUND, text()], "thanks"),
    "running, then completed": talk(
        "hi", [call()], [result(status="running")], "ok", [result(status="completed")], tools=[tool(), WAIT]
    ),
    "tool addition": talk("hi", ("system", [ADDITION]), tools=[tool()]),
    "prefill on Haiku 4.5": talk("hi", "{", **OLD),
    "forcing on Haiku 5.5": forced("any", model="claude-haiku-5-5"),
    "tools off": forced("none"),
    "budget on Haiku 4.5": {**BUDGET, **OLD},
    "all of max_tokens": {"max_tokens": 128_000},
    "dated model": {"model": "claude-haiku-4-5-20251001"},
    "Bedrock's name": {"model": "us.anthropic.claude-sonnet-5-6-v1:0"},
    "bounds without strict": schema(closed({"x": {"oneOf": [{"minimum": 1}, STRING]}})),
    "right example": schema(closed({"x": STRING}), input_examples=[{"x": "a"}]),
    "property named like a keyword": strict(closed({"minimum": STRING})),
    "escaped backslash before b": strict({**STRING, "pattern": r"^\\b[(?=]$"}),
    "shared definition": strict({"$ref": "#/$defs/A"}, **{"$defs": {"A": STRING}}),
    "nullable before 5.6": {**strict({**STRING, "nullable": True}), **OLD},
    "20 strict tools": strict_tools(20),
    "24 optional parameters": many(24, STRING),
    "16 unions": many(16, NULLABLE),
    "four marks, 1h first": talk([text(cache_control=HOUR), *[text(cache_control=MARK)] * 3]),
    "reference to a deferred tool": answer(result(content=[REFERENCE]), tools=LATER),
}


async def send(fake, fields):
    body = {"model": "claude-sonnet-5-6", "max_tokens": 100, **talk("hi"), **fields}
    return await fake.client().post("/v1/messages", body=body, cast_to=anthropic.types.Message)


@pytest.mark.parametrize(("fields", "reason"), REFUSED.values(), ids=REFUSED)
async def test_refuses(fields, reason):
    fake = FakeClaude(["ok"])
    with pytest.raises(anthropic.BadRequestError) as error:
        await send(fake, fields)
    assert reason in error.value.api_message
    assert "could not answer" not in error.value.api_message
    assert [why for _, why in fake.refused] == [error.value.api_message]
    assert fake.requests == []


@pytest.mark.parametrize("fields", ACCEPTED.values(), ids=ACCEPTED)
async def test_accepts(fields):
    assert (await send(FakeClaude(["ok"]), fields)).content[0].text == "ok"


@pytest.mark.parametrize("model", ["claude-sonet-5-6", "claude-sonnet-4-5"])
async def test_an_unknown_or_retired_model_is_not_found(model):
    with pytest.raises(anthropic.NotFoundError, match=f"model: {model}"):
        await send(FakeClaude(["ok"]), {"model": model})


async def test_a_body_over_32_mb_is_too_large():
    with pytest.raises(anthropic.APIStatusError) as error:
        await send(FakeClaude(["ok"]), talk("x" * 32_000_000))
    assert (error.value.status_code, error.value.type) == (413, "request_too_large")


@pytest.mark.parametrize(
    "fields", [{"tools": LATER}, answer(result(content=[REFERENCE]), tools=[tool("later")])]
)
async def test_a_server_without_deferred_loading_refuses_it(fields):
    with pytest.raises(anthropic.BadRequestError, match=r"defer_loading|tool_reference"):
        await send(FakeClaude(["ok"], deferred_loading=False), fields)


async def test_a_paused_turn_is_not_prefill():
    fake = FakeClaude([Reply("So far", stop_reason="pause_turn"), "done"])
    paused = await send(fake, {})
    assert (await send(fake, talk("hi", paused.to_dict()["content"]))).content[0].text == "done"


async def test_a_refused_request_uses_no_step():
    fake = FakeClaude(["first"])
    with pytest.raises(anthropic.BadRequestError):
        await send(fake, talk(""))
    assert (await send(fake, {})).content[0].text == "first"


async def test_unchecked_it_accepts_anything():
    assert (await send(FakeClaude(["ok"], check=False), talk([result()]))).content[0].text == "ok"


def attached(kind, media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return talk([{"type": kind, "source": source}])


@pytest.mark.parametrize("format", ["png", "jpeg", "gif", "webp"])
async def test_an_image_over_8000_pixels_is_refused_in_any_format(format):
    Image.new("RGB", (8001, 1)).save(file := io.BytesIO(), format)
    with pytest.raises(anthropic.BadRequestError, match="exceeds 8000"):
        await send(FakeClaude(["ok"]), attached("image", f"image/{format}", file.getvalue()))


async def test_a_model_with_a_small_context_takes_fewer_pdf_pages():
    fields = attached("document", "application/pdf", b"%PDF-1.4" + b"<< /Type /Page >>" * 101)
    assert (await send(FakeClaude(["ok"]), fields)).content[0].text == "ok"
    with pytest.raises(anthropic.BadRequestError, match="100 PDF pages"):
        await send(FakeClaude(["ok"]), fields | OLD)
