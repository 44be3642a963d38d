"""Tools and calls, as an MCP client is told of them."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from mcp import types

from toolrail.config.catalogue import Catalogue
from toolrail.core import receipts, signoffs
from toolrail.core.events import ApprovalRequested
from toolrail.core.repeats import outcome_text
from toolrail.core.state import Call
from toolrail.core.vocabulary import Block
from toolrail.display import as_json
from toolrail.errors import SetupError
from toolrail.money import from_stored
from toolrail.records import CallRecord
from toolrail.views.lines import Line, as_receipt

OUTCOME = types.Tool(
    name="toolrail_outcome",
    description=(
        "Tells what became of a call that was waiting for approval, had an unknown outcome, or whose answer "
        "was lost. Use it in place of making that call again. With no id, it lists the latest calls."
    ),
    input_schema={
        "type": "object",
        "properties": {"id": {"type": "string", "description": "The id of the call or of its approval."}},
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True),
)

PLACEHOLDERS = (
    "Personal data in results is replaced by placeholders in square brackets, which start with the kind of "
    "value, such as EMAIL or PHONE. Copy one exactly into a later call, and it is filled in there. "
    "Never make one up."
)

NO_JOURNAL = (
    "The server cannot keep its records just now, so this call may or may not have run. "
    f"Before you make it again, ask {OUTCOME.name} for the latest calls."
)

_WAITING = {
    "confirmation": "This has NOT been done. The user must confirm it first, in the application.",
    "approval": "This has NOT been done. A person must approve it first, and may decline.",
    "turn": "This is approved, but has NOT been done yet. It waits for its turn or its rate limit.",
    "driver": "This has NOT been done yet. It waits for its turn.",
    "tool": "This is running now.",
    "result": "This has started, and is NOT done yet. Its result will come later.",
    "review": "Its outcome is unknown: it may have happened or may still finish. A person will check.",
}


def listing(catalogue: Catalogue) -> list[types.Tool]:
    """No output schema is published. Clients reject a result that misses it, after the tool has run, and
    a placeholder, a cut or "pending" can miss any. The tool's own contract is checked before those."""
    if OUTCOME.name in catalogue.tools:
        raise SetupError(f"The MCP server has its own {OUTCOME.name}. Rename yours with .replace(name=...).")
    offered = [
        types.Tool(
            name=name,
            description=tool.description or None,
            input_schema=catalogue.definitions[name].get("input_schema", tool.input_schema),
            # "idempotent" holds for one idempotency key, and a client's repeat gets a new one.
            annotations=types.ToolAnnotations(read_only_hint=tool.effect == "read", idempotent_hint=False),
        )
        for name, tool in catalogue.tools.items()
    ]
    return [*offered, OUTCOME]


def standing(call: Call, word: Callable[[Line], str]) -> types.CallToolResult:
    """Where the call stands now. `word` gives the text of a receipt."""
    finished = call.finished
    if call.stage.is_open:
        result = _structured(_open(call), is_error=call.stage.is_in_doubt)
    elif finished and call.outcome == "ok":
        result = _structured(json.loads(finished.text)) if finished.is_json else _text(finished.text)
        result.content += [_media(call, n, block) for n, block in enumerate(finished.blocks, 1)]
    else:
        result = _text(outcome_text(call), is_error=not call.stage.succeeded)
    if call.edited:
        edit = json.dumps(call.arguments, ensure_ascii=False)
        result.content.append(types.TextContent(text=f"A person changed the arguments to {edit}."))
    result.meta = {"toolrail/call": call.id, "toolrail/outcome": call.outcome}
    own = [receipts.told(call)] if receipts.is_worth_telling(call) else []
    below = (call.run.inherited.receipts | call.run.children.receipts).values()
    if touched := [(told, as_receipt(told, word)) for told in (*own, *below)]:
        result.meta["toolrail/receipts"] = json.loads(as_json([receipt for _, receipt in touched]))
    for told, receipt in touched:
        # Without a quote the result says it all, and at a gate the summary does.
        if told["quote"] and not (told in own and call.stage.is_at_gate):
            result.content.append(types.TextContent(text=f"Receipt for the user: {receipt.text}"))
    return result


def latest(calls: Iterable[CallRecord]) -> types.CallToolResult:
    rows = [{"id": c.id, "tool": c.name, "arguments": c.arguments, "outcome": c.outcome} for c in calls]
    return _structured({"calls": rows})


def refusal(text: str) -> types.CallToolResult:
    return _text(text, is_error=True)


def _open(call: Call) -> dict[str, Any]:
    assert call.stage.waits_for is not None
    state = _WAITING[call.stage.waits_for]
    gate = call.approval if call.stage.is_at_gate else None
    promise = call.deferred if call.stage.waits_for == "result" else None
    return {
        "status": "outcome_unknown" if call.stage.is_in_doubt else call.outcome,
        "id": call.id,
        **(_asked(gate, call.signed_by) if gate else {}),
        **({"note": json.loads(promise.text)["note"]} if promise else {}),
        "message": f"{state} Do not call it again; later, ask {OUTCOME.name} with this id.",
    }


def _asked(gate: ApprovalRequested, signed_by: list[str]) -> dict[str, Any]:
    more = {
        "quote": from_stored(gate.quote),
        "earlier_quote": from_stored(gate.earlier_quote),
        "missing": signoffs.missing(gate.signoffs, signed_by),
    }
    given = json.loads(as_json({name: value for name, value in more.items() if value}))
    return {gate.gate: gate.approval, "summary": gate.summary, **given}


def _text(text: str, *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def _structured(value: Any, *, is_error: bool = False) -> types.CallToolResult:
    """Versions of the protocol before 2026 take only objects."""
    result = _text(json.dumps(value, ensure_ascii=False), is_error=is_error)
    result.structured_content = value if isinstance(value, dict) else {"result": value}
    return result


def _media(call: Call, number: int, block: Block) -> types.ContentBlock:
    source, uri = block["source"], f"toolrail://calls/{call.id}/{number}"
    data, kind = source["data"], source["media_type"]
    if block["type"] == "image":
        return types.ImageContent(data=data, mime_type=kind)
    if source["type"] == "text":
        return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type=kind, text=data))
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data))
