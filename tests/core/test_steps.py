from toolrail import Limits
from toolrail.core import events as e
from toolrail.core import fold, mailbox, steps
from toolrail.core.state import State

ASKED = [
    e.Received("m", [{"type": "text", "text": "Pay"}]),
    e.RunStarted("r", "m", []),
    e.Opened({}, []),
    e.Requested("q", "model", 10, 20, 1),
    e.Responded(
        *("q", "msg", None, "tool_use", [{"type": "tool_use", "id": "t", "name": "pay", "input": {}}], {}, 1),
        keep=True,
        then="continue",
        calls=["c"],
    ),
]
GATED = [
    *ASKED,
    e.ApprovalRequested("c", "a", {}, "d", "f", "Pay", 100, "It waits."),
    e.Answered(),
    e.RunEnded("r"),
]
IN_DOUBT = [*ASKED, e.CallStarted("c", {}, "d", "write", 30, True), e.CallFinished("c", "unknown", "?")]


def folded(events):
    state = State()
    for seq, event in enumerate(events, 1):
        fold.apply(state, e.Entry(seq, 1.0, event))
    return state


def step_after(events, *, now=2.0, overtaken=False):
    return steps.next_step(folded(events), Limits(), now, overtaken=overtaken)


def test_a_message_is_begun_opened_asked_about_and_worked_on():
    kinds = [type(step_after(ASKED[:count])) for count in (1, 2, 3, 5)]
    assert kinds == [steps.Begin, steps.Open, steps.Ask, steps.Work]


def test_an_approval_is_due_only_at_its_expiry_until_it_is_decided():
    assert (step_after(GATED), folded(GATED).due_at) == (None, 100)
    assert step_after([*GATED, e.Decided("c", "a", "approved")]) == steps.Begin(None, ["c"])


def test_a_postponed_call_waits_for_its_time():
    postponed = [*GATED, e.Decided("c", "a", "approved"), e.Postponed("c", 50)]
    assert (step_after(postponed), step_after(postponed, now=50)) == (None, steps.Begin(None, ["c"]))


def test_an_overtaken_run_cancels_what_has_not_started():
    [cancelled] = step_after(ASKED, overtaken=True).events
    assert (cancelled.call, cancelled.outcome) == ("c", "cancelled")


def test_doubt_outranks_any_other_reason_for_an_end():
    assert steps.end(folded(IN_DOUBT), "usd").reason == "unknown_outcome"


def test_a_late_result_settles_a_doubt_and_reopens_a_finding_that_it_contradicts():
    late = e.CallFinished("c", "ok", "paid", is_error=False, late=True)
    assert mailbox.accept(folded(IN_DOUBT), late) == late
    assert mailbox.accept(folded([*IN_DOUBT, e.Decided("c", "c-1", "happened")]), late) is None
    assert (
        mailbox.accept(folded([*IN_DOUBT, e.Decided("c", "c-1", "not_happened")]), late).outcome == "unknown"
    )


def test_a_clients_call_takes_over_nothing_from_its_last_one():
    def direct(id):
        return e.Received(id, direct={"id": id, "tool": "pay", "input": {}})

    paid = [e.CallStarted("a", {}, "d", "write", 30, True), e.CallFinished("a", "ok", "paid")]
    events = [direct("a"), e.RunStarted("r", "a", []), *paid, e.RunEnded("r"), direct("b")]
    assert step_after(events) == steps.Begin("b", [])
