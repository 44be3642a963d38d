"""The simulation finds each known way to pay twice, wrongly or never, once its fix is taken out."""

import itertools
import re
from unittest import mock

import pytest

from tests.simulation import stories
from toolrail import ToolError
from toolrail.core import events, fold, markers, repeats
from toolrail.driver import precedence
from toolrail.driver.calls import gates, guards, running
from toolrail.journal.ledger.claims import Inquiry
from toolrail.runtime import edits, intake
from toolrail.tools import Arguments, execution

SEEDS = range(20_000)
MAX_PLAYED = 500
FAULTS = []


def breaks(*promises, given):
    """Registers a function that takes a fix out, with the promises of which one must then be broken.

    To save time, only the stories are played whose text matches the pattern `given`.
    """

    def register(take_out):
        FAULTS.append(pytest.param(take_out, promises, given, id=take_out.__name__))

    return register


@breaks("the logged values", given=r"payout.*bank_trouble\(conduct=\['is busy.*approve")
def attempts_share_their_arguments(patch):
    patch(Arguments, "values", property(lambda arguments: arguments._values))


@breaks("its own deps", given=r"send\([^)]*then=0[^)]*\), send\([^)]*session=True")
def a_driver_runs_other_callers_messages(patch):
    async def everything(driver, step):
        return step

    patch(precedence, "without_others_work", everything)


@breaks("approved", given=r"refund [AB] [23]00[^)]*splits.*deny")
def a_denial_does_not_gate_its_tool(patch):
    apply = fold.apply

    def forgetting(state, entry):
        changed = apply(state, entry)
        state.gated.clear()
        return changed

    patch(fold, "apply", forgetting)


@breaks("allowed by the guard", given="refund Z")
def only_false_is_a_veto(patch):
    async def ask(*arguments, **options):
        return await execution.ask(*arguments, **options) is not False

    patch(guards, "ask", ask)


@breaks("notices are ours", given="a forged notice")
def markers_are_not_escaped(patch):
    patch(markers, "escape", lambda value: value)


@breaks("its own answer", given="reuse_an_id")
def a_message_is_known_by_its_id_alone(patch):
    patch(intake, "_essence", lambda *_: None)


@breaks("nothing happened twice", "effects are in the log", given="bank_loses_an_answer.*credit")
def a_refused_retry_ends_the_doubt(patch):
    judge = execution.Execution._judge

    def trusting(self, value, error):
        ending = judge(self, value, error)
        return ending._replace(kind="refused", in_doubt=False) if type(error) is ToolError else ending

    patch(execution.Execution, "_judge", trusting)


@breaks("abandoned messages rest", given=r"api_outage\(\), send.*(approve|deny)")
def any_driver_takes_up_a_paused_message(patch):
    patch(precedence, "stays_paused", lambda driver: False)
    patch(precedence, "has_newer_work", lambda state, now: False)


@breaks("doubt blocks", given="acts and.*charge A.*charge A")
def doubt_blocks_only_its_conversation(patch):
    patch(Inquiry, "_others", lambda *_: [])


@breaks("approved calls ran or show why not", given=r"(payout|refund A 300).*guard_outage\([^)]*\), approve")
def an_obstacle_uses_up_the_approval(patch):
    patch(gates, "after_obstacle", lambda driver, call, cause: events.CallFinished(call.id, "error", cause))


@breaks("edits are checked", given=r"refund A 300.*edit\([^)]*euros=[49]00")
def guards_do_not_see_an_edit(patch):
    patch(edits, "guards", mock.AsyncMock())


@breaks("a started effect finishes", given=r"takes [38] s.*send\([^)]*then=1\), hang_up")
def a_cancel_stops_a_side_effect(patch):
    patch(running, "CANCEL_PATIENCE", 0)
    patch(execution.Execution, "_grace", lambda self: 0)


@breaks("results are true", given="lock on[^)]*lock off[^)]*lock on")
def a_repeat_never_runs_again(patch):
    patch(repeats, "may_be_undone", lambda earlier, call: False)


@pytest.mark.long
@pytest.mark.parametrize(("take_out", "promises", "given"), FAULTS)
def test_the_simulation_finds_the_fault(take_out, promises, given, sqlite_db, monkeypatch):
    def is_broken(seed):
        return any(it.promise in promises for it in stories.play(stories.draw(seed), sqlite_db).violations)

    with monkeypatch.context() as patches:
        take_out(patches.setattr)
        seeds = (seed for seed in SEEDS if re.search(given, repr(stories.draw(seed))))
        seed = next(filter(is_broken, itertools.islice(seeds, MAX_PLAYED)), None)

    assert seed is not None
    assert not is_broken(seed)
    print(f"{take_out.__name__}: found by seed {seed}")
