"""Folds the events of messages and runs."""

from typing import assert_never

from toolrail.core import events as e
from toolrail.core import markers, prompts
from toolrail.core.fold import children, handover
from toolrail.core.outline import MEDIA
from toolrail.core.quotations import quoted
from toolrail.core.state import Bill, Call, Run, State
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import Block

_FROM_OUTSIDE = {
    "web_search_tool_result": "web_search",
    "web_fetch_tool_result": "web_fetch",
    "mcp_tool_result": "a remote MCP server",
    **dict.fromkeys((*MEDIA, "search_result"), "an attachment"),
}


def apply(state: State, event: e.RunEvent, at: float) -> list[Call]:
    match event:
        case e.Received():
            state.waiting[event.message] = event
        case e.RunStarted():
            return _start(state, event, at)
        case e.Opened():
            _open(state, event)
        case e.Paused():
            state.open_run.paused = event
        case e.RunEnded():
            _end(state, event)
        case _:
            assert_never(event)
    return []


def follow(state: State, event: e.RequestEvent) -> None:
    """Notes what a reply, or a change to the transcript, means for the run."""
    match event:
        case e.Responded(keep=True):
            _note_outside_text(state, event.content)
            if event.said:
                state.open_run.said.append(event.said)
            # Not before a reply, since a new message can be withdrawn, with the warning beside it.
            if (message := state.open_run.message) and message.content and not message.outside:
                state.abandoned = None
        case e.Withdrawn():
            state.briefing = None  # it may have gone too, so the next run gives it again


def _note_outside_text(state: State, blocks: list[Block]) -> None:
    for block in blocks:
        if kind := quoted(block):
            if kind != "replied to":  # those words are the user's, or were said to them here
                state.tainted_by.add("a forwarded message")
        elif block["type"] in _FROM_OUTSIDE:
            state.tainted_by.add(_FROM_OUTSIDE[block["type"]])


def _start(state: State, event: e.RunStarted, at: float) -> list[Call]:
    message = None if event.message is None else state.waiting.pop(event.message)
    run = state.run = Run(event.run, message, at)
    run.inherited, state.unbilled = state.unbilled, Bill()
    for id in event.calls:
        _carry(run, state.calls[id])
    if message is None:
        return []
    state.runs_by_message[message.message] = run
    run.choice = message.tool_choice
    if message.delegated:
        children.take_task(state, run, message.delegated)
    if message.direct is None:
        return []
    state.direct = True
    call = Call(message.direct["id"], message.direct["tool"], message.direct["input"], run, at)
    state.calls[call.id] = call
    run.calls.append(call)
    run.work.append(call)
    return [call]


def _carry(run: Run, call: Call) -> None:
    """An earlier call that a run works on or reports becomes its own, so that Claude cannot repeat it."""
    run.by_digest.update(dict.fromkeys(call.digests, call))
    _keep_its_retry(run, call)
    call.run = run
    run.calls.append(call)
    run.work.append(call)


def _keep_its_retry(run: Run, call: Call) -> None:
    """Claude may hear that a call has failed after it has made it again, and must not do so once more."""
    for digest in () if call.stage.stands else call.digests:
        if (retry := call.run.by_digest.get(digest)) and retry.stage.is_done:
            run.by_digest[digest] = retry
            run.earlier_calls += [it for it in call.run.calls if it not in run.earlier_calls]


def _open(state: State, event: e.Opened) -> None:
    run, transcript = state.open_run, state.transcript
    run.opened = True
    if event.tools_off:
        run.choice = {"type": "none"}
    for earlier in run.message.history if run.message else ():
        transcript.add("history", earlier["content"], earlier["role"])
        _note_outside_text(state, earlier["content"])
        state.heard_from.update(it.get("name") for it in earlier["content"] if it["type"] == "tool_use")
    if event.recap:
        files = state.unseen if event.recap_files else []
        state.unheard, state.unseen = [], []
        transcript.add("note", [text_block(event.recap), *markers.escape(files)])
        _note_outside_text(state, files)
    for id, note in event.notes.items():
        call = state.unreported.pop(id)
        if call.run is not run:  # its news has come since the run started
            _carry(run, call)
        media = call.media if id in event.attached else []
        transcript.add("note", [text_block(note), *markers.escape(media)])
    if event.briefing:
        state.briefing = event.briefing
        brief(state)
    if run.message and run.message.outside:
        transcript.add("note", [text_block(run.message.outside["notice"])])
    elif run.message and run.message.content:
        transcript.add("message", run.message.content)
        _note_outside_text(state, run.message.content)
    for instruction in event.instructions:
        transcript.add("instruction", [text_block(instruction)])


def brief(state: State) -> None:
    """Puts the briefing into the transcript, unless it waits there already."""
    if state.briefing:
        blocks = [text_block(prompts.briefing(state.briefing))]
        if all(part.blocks != blocks for part in state.transcript.unsent):
            state.transcript.add("briefing", blocks)


def _end(state: State, event: e.RunEnded) -> None:
    run = state.open_run
    run.ended = event
    children.charge(run, run.inherited)
    if event.abandoned == "withdrawn" and run.message:
        del state.runs_by_message[run.message.message]
    handover.end_run(state, run, event)
    if event.abandoned and event.abandoned != "withdrawn":
        state.abandoned = event.abandoned
    if state.owed or (run.message and run.message.delegated):
        children.settle_debts(state, run)
    if run.message or run.calls:
        state.last_answer = run
    state.last_run, state.run = run, None
