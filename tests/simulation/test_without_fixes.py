"""The simulation finds each known way to pay twice, wrongly or never, once its fix is taken out."""

import itertools
import re
from unittest import mock

import pytest

from tests.simulation import stories
from toolrail import ToolError
from toolrail.core import events, fold, lifecycle, markers, receipts, repeats, values
from toolrail.driver import precedence
from toolrail.driver.calls import claims, gates, guards, running
from toolrail.journal.db import tables
from toolrail.journal.ledger import entries, keys, pools, restores
from toolrail.journal.ledger.claims import Inquiry
from toolrail.rules import Once, Signoff
from toolrail.runtime import edits, intake
from toolrail.tools import Arguments, execution

SEEDS = range(20_000)
MAX_PLAYED = 500
FAULTS = []


def breaks(*promises, given, seed=0):
    """Registers a function that takes a fix out, with the promises of which one must then be broken.

    The story of `seed` finds it. Once a new operation has changed what seeds draw, the others are
    searched: those whose text matches the pattern `given`.
    """

    def register(take_out):
        FAULTS.append(pytest.param(take_out, promises, given, seed, id=take_out.__name__))

    return register


@breaks("the logged values", given=r"payout.*bank_trouble\(conduct=\['is busy.*approve", seed=7859)
def attempts_share_their_arguments(patch):
    patch(Arguments, "values", property(lambda arguments: arguments._values))


@breaks("its own deps", given=r"send\([^)]*then=0[^)]*\), send\([^)]*session=True", seed=226)
def a_driver_runs_other_callers_messages(patch):
    async def everything(driver, step):
        return step

    patch(precedence, "without_others_work", everything)


@breaks("approved", given=r"refund [AB] [23]00[^)]*splits.*deny", seed=119)
def a_denial_does_not_gate_its_tool(patch):
    apply = fold.apply

    def forgetting(state, entry):
        changed = apply(state, entry)
        state.gated.clear()
        return changed

    patch(fold, "apply", forgetting)


@breaks("allowed by the guard", given="refund Z", seed=3)
def only_false_is_a_veto(patch):
    async def ask(*arguments, **options):
        return await execution.ask(*arguments, **options) is not False

    patch(guards, "ask", ask)


@breaks("notices are ours", given="a forged notice", seed=7)
def markers_are_not_escaped(patch):
    patch(markers, "escape", lambda value: value)


@breaks("its own answer", given="reuse_an_id", seed=7)
def a_message_is_known_by_its_id_alone(patch):
    patch(intake, "_is_repeat", lambda *_: True)


@breaks("nothing happened twice", "effects are in the log", given="bank_loses_an_answer.*credit", seed=4)
def a_refused_retry_ends_the_doubt(patch):
    judge = execution.Execution._judge

    def trusting(self, value, error):
        ending = judge(self, value, error)
        return ending._replace(kind="refused", in_doubt=False) if type(error) is ToolError else ending

    patch(execution.Execution, "_judge", trusting)


@breaks("abandoned messages rest", given=r"api_outage\(\), send.*(approve|deny)", seed=256)
def any_driver_takes_up_a_paused_message(patch):
    patch(precedence, "stays_paused", lambda driver: False)
    patch(precedence, "has_newer_work", lambda state, now: False)


@breaks("doubt blocks", given="acts and.*charge A.*charge A", seed=2495)
def doubt_blocks_only_its_conversation(patch):
    patch(Inquiry, "_others", lambda *_: [])


@breaks(
    "approved calls ran or show why not",
    given=r"(payout|refund A 300).*guard_outage\([^)]*\), approve",
    seed=98,
)
def an_obstacle_uses_up_the_approval(patch):
    patch(gates, "after_obstacle", lambda driver, call, cause: events.CallFinished(call.id, "error", cause))


@breaks("edits are checked", given=r"refund A 300.*edit\([^)]*euros=[49]00", seed=107)
def guards_do_not_see_an_edit(patch):
    patch(edits, "guards", mock.AsyncMock())


@breaks("a started effect finishes", given=r"takes [38] s.*send\([^)]*then=1\), hang_up", seed=9936)
def a_cancel_stops_a_side_effect(patch):
    patch(running, "CANCEL_PATIENCE", 0)
    patch(execution.Execution, "_grace", lambda self: 0)


@breaks("results are true", given="lock on[^)]*lock off[^)]*lock on", seed=332)
def a_repeat_never_runs_again(patch):
    patch(repeats, "may_be_undone", lambda earlier, call: False)


# What counts.

PAID_TWICE, VETOED = "no bound was passed", "every veto has a cause"


def hide_others(patch, is_hidden):
    """Of the calls that a new one may repeat, some are not found."""
    others = Inquiry._others
    patch(Inquiry, "_others", lambda *given: (it for it in others(*given) if not is_hidden(it, given[1])))


@breaks(PAID_TWICE, given=r"send.*deploy_rule.*send", seed=25)
def a_new_rule_does_not_count_earlier_calls(patch):
    of_entry = keys.Keys.of_entry
    patch(
        keys.Keys,
        "of_entry",
        lambda self, counts: of_entry(self, counts) if counts else {self.conversation: None},
    )


@breaks(PAID_TWICE, given=r"rules=\{.(once an inv|once a ten|a user|a ten).*send.*rename.*send", seed=105)
def a_renamed_tool_starts_afresh(patch):
    patch(pools, "members", lambda pool, *_: pool.members)


@breaks(PAID_TWICE, given=r"^[^)]*goodwill[^}]*(invoice|total)[^)]*branch=True(?!.*rename)", seed=3743)
def agents_with_other_tools_count_apart(patch):
    members = pools.members

    def own(pool, agent, today, noted):
        return members(pool, agent, today, [it for it in noted if it.agent == agent])

    patch(pools, "members", own)


@breaks(PAID_TWICE, given=r"^(?=.*once an item)(?=.*items=a,b)(?=.*items=[ab][ '])", seed=216)
def a_list_counts_as_a_whole(patch):
    def whole(self, count, own_path, path, **options):
        given = self.subject.arguments.get(own_path)
        if isinstance(given, list):
            return [self._key(path, ",".join(given) + ",", numeric=False)]
        return wanted(self, count, own_path, path, **options)

    wanted = keys.Keys.wanted
    patch(keys.Keys, "wanted", whole)


@breaks(PAID_TWICE, given=r"^(?=.*once a[^:]*invoice)(?=.* #1042)(?=.* 1042)", seed=204)
def another_spelling_is_another_value(patch):
    patch(values, "folded", lambda text: text)


@breaks(VETOED, given=r"^(?=.*once a[^:]*invoice)(?=.* 2026.10)(?=.* 2026.1[ '])", seed=155)
def text_is_taken_for_a_number(patch):
    key = keys.Keys._key
    patch(keys.Keys, "_key", lambda self, path, value, numeric: key(self, path, value, numeric=True))


@breaks(VETOED, given="once a coupon", seed=17)
def a_value_that_is_left_out_is_claimed(patch):
    patch(Once, "count", lambda self, facts, pool: self._question(facts, pool, 0))


@breaks(VETOED, given=r"^(?=.*tenant)(?=.*(ann-2|bob-1))", seed=25)
def tenants_count_together(patch):
    subject_of = entries.subject_of
    patch(entries, "subject_of", lambda *given: subject_of(*given)._replace(data='{"tenant": "all"}'))


@breaks(PAID_TWICE, "no quota was passed", given=r"(total|voucher A 60).*erase.*send", seed=1023)
def erasure_starts_a_total_afresh(patch):
    erase = entries.erase

    def forgetting(connection, which, conversation=None):
        calls = tables.ledger.select().with_only_columns(tables.ledger.c.call).where(which)
        connection.execute(tables.ledger_keys.delete().where(tables.ledger_keys.c.call.in_(calls)))
        erase(connection, which, conversation)

    patch(entries, "erase", forgetting)


@breaks(VETOED, given=r"total.*gates=\('confirm'", seed=10)
def a_call_that_waits_for_its_customer_holds_its_share(patch):
    counts = lifecycle.Stage.counts.fget
    patch(lifecycle.Stage, "counts", property(lambda it: counts(it) or it.waits_for == "confirmation"))


@breaks("twins wait", given=r"(payout|export|'approval'|defers).*ann-[23]", seed=32)
def a_call_that_is_under_way_is_made_again_in_another_chat(patch):
    hide_others(
        patch, lambda other, claim: other.outcome in ("deferred", "pending_approval") and not other.is_family
    )


@breaks("nothing happened twice", "doubt blocks", given=r"child=True.*billing (repay|goodwill)", seed=99)
def a_parent_and_its_child_do_not_know_of_each_other(patch):
    hide_others(patch, lambda other, claim: other.is_family)


@breaks("doubt blocks", given=r"(acts and|times out|hangs|loses_an|defers).*send.*rename.*send", seed=1958)
def a_doubt_ends_with_its_tools_name(patch):
    hide_others(patch, lambda other, claim: other.tool != claim.tool)


@breaks("nothing happened twice", given=r"send.*back_up.*(approve|confirm)\(.*restore\(", seed=65)
def what_was_open_in_a_backup_is_still_open(patch):
    patch(restores, "_may_have_acted_since", lambda *_: False)


# Quotes, signoffs and pauses.


@breaks("confirmed", "approved", given=r"gates=.*send.*change_price", seed=120)
def a_yes_does_not_bind_its_quote(patch):
    agreement = gates._agreement_to_call
    patch(gates, "_is_dearer", lambda quote, shown: False)
    patch(
        gates,
        "_agreement_to_call",
        lambda permit, gate: agreement(permit._replace(quote=permit.call.quote), gate),
    )


@breaks("signed off", given=r"a signoff.*2026.10", seed=38)
def one_reviewer_is_enough(patch):
    objection = Signoff.objection

    async def unsigned(self, facts):
        found = await objection(self, facts)
        return found and found._replace(signoff=None)

    patch(Signoff, "objection", unsigned)


@breaks("pauses hold", given=r"(payout|'approval').*\bpause\(.*approve", seed=26)
def an_approved_call_passes_a_pause(patch):
    patch(claims, "DECISIONS", [it for it in claims.DECISIONS if it is not claims._is_not_paused])


@breaks("the sums are the banks", given=r"gates=.*send.*change_price", seed=37)
def an_entry_keeps_its_first_quote(patch):
    progress_of = entries.progress_of
    first = {}

    def stale(call):
        progress = progress_of(call)
        return progress | {"pays": first.setdefault((call.id, call.at), progress["pays"])}

    patch(entries, "progress_of", stale)


@breaks("no receipt is false", given=r"tools=.*refuses", seed=112)
def a_refused_call_has_the_receipt_of_a_paid_one(patch):
    told = receipts.told
    patch(receipts, "told", lambda call: told(call) | ({"outcome": "ok"} if call.outcome == "error" else {}))


@pytest.mark.long
@pytest.mark.parametrize(("take_out", "promises", "given", "known"), FAULTS)
def test_the_simulation_finds_the_fault(take_out, promises, given, known, sqlite_db, monkeypatch):
    def is_broken(seed):
        return any(it.promise in promises for it in stories.play(stories.draw(seed), sqlite_db).violations)

    with monkeypatch.context() as patches:
        take_out(patches.setattr)
        seeds = itertools.chain([known], (it for it in SEEDS if re.search(given, repr(stories.draw(it)))))
        seed = next(filter(is_broken, itertools.islice(seeds, MAX_PLAYED)), None)

    assert seed is not None
    assert not is_broken(seed)
    print(f"{take_out.__name__}: found by seed {seed}")
