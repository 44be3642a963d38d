"""The promises about money. Every bound is worked out from the bank's record, when the story is over."""

from collections import Counter

from tests.simulation import policy
from tests.simulation.ledger import MOMENT, user_of
from tests.simulation.release import first_name

_OWNERS = {"user": user_of, "tenant": policy.tenant_of, None: lambda chat: None}


def no_bound_was_passed(world, log):
    effects = [it for it in world.ledger.effects() if it.money]
    for place, effect in enumerate(effects):
        first = next(it for it in world.ledger.attempts if it.key == effect.key)
        for rule in effect.pools.keys() & first.pools.keys() & policy.QUOTAS.keys():
            # A host whose release lacks the rule can get in between a check and its attempt.
            before = [
                it
                for number, it in enumerate(effects)
                if it.at < first.at - MOMENT or (number < place and it.pools.get(rule) == effect.pools[rule])
                if it is not effect and _must_count(rule, it, effect)
                if not _is_erased(world, rule, it) and not _is_unrelated(world, rule, it, effect)
            ]
            if _breaks(rule, effect, before):
                yield f"{effect} passed {rule}, after {before}"


def _must_count(rule, other, call):
    """A rule counts all calls of its tools, and those that were made under it by another name or agent."""
    pool = call.pools[rule]
    if other.tool in pool and other.name == call.release.name_of(other.tool):
        return True
    is_elsewhere = other.agent != call.agent or other.tool not in call.release.priced(call.agent)
    return bool(pool & other.pools.get(rule, set())) and (other.tool in pool or is_elsewhere)


def _is_erased(world, rule, call):
    """No tenant's sum has a call whose tenant was erased. For `Once`, such a call is every tenant's."""
    return policy.QUOTAS[rule] == (None, "tenant") and _has_lost_its_tenant(world, call)


def _has_lost_its_tenant(world, call):
    """Erasure takes a conversation's data, unless a rule has counted by it."""
    by_tenant = {name for name, (_, per) in policy.QUOTAS.items() if per == "tenant"}
    return call.key in world.ledger.erased_calls and by_tenant.isdisjoint(call.pools)


def _is_unrelated(world, rule, other, call):
    """Two agents' rules are one if they have a name, or have been used with a tool of the same name."""
    used = [it for it in world.ledger.attempts if it.at <= call.at]
    theirs, ours = (
        {it.release.name_of(tool) for it in used if it.agent == one.agent for tool in it.pools.get(rule, ())}
        for one in (other, call)
    )
    is_linked = ours & {other.name, *theirs} or call.release.rules[rule] == "a name"
    return other.agent != call.agent and not is_linked


def _breaks(rule, call, others, anyones=()):
    argument, per = policy.QUOTAS[rule]
    anyones = anyones if argument and per == "tenant" else ()
    others = [it for it in others if _OWNERS[per](it.chat) == _OWNERS[per](call.chat) or it.key in anyones]
    if argument:
        return any(_values(it, argument) & _values(call, argument) for it in others)
    if policy.PRICED[call.tool] != "pays":
        return False
    shares = Counter()
    for it in (call, *others):
        if policy.PRICED[it.tool] == "pays" and it.money.currency == policy.TOTAL.currency:
            shares[it.key] = max(shares[it.key], it.money.amount)
    return call.money.currency != policy.TOTAL.currency or shares.total() > policy.TOTAL.amount


def _values(call, argument):
    given = call.arguments[argument]
    return {it.lstrip("#") for it in (given if argument == "items" else [given]) if it}


def every_veto_has_a_cause(world, log):
    """Only what has reached the bank or the reviewers can be in a call's way."""
    ledger = world.ledger
    holders = {it.key for it in ledger.attempts} | ledger.with_reviewers
    holders |= {call.id for call in log.values() if call.outcome in ("cancelled", "not_happened")}
    for call in {it.key: it for it in ledger.quoted}.values():
        if call.key not in log or log[call.key].outcome != "vetoed":
            continue
        last = max(it.at for it in ledger.quoted if it.key == call.key) + world.faults.longest_delay
        others = [it for it in ledger.quoted if it.key in holders - {call.key} and it.at < last + MOMENT]
        rules = call.pools.keys() & policy.QUOTAS.keys()
        anyones = {it.key for it in others if _has_lost_its_tenant(world, it)}
        if not any(_breaks(rule, call, _may_count(ledger, rule, others, call), anyones) for rule in rules):
            yield f"{call} was vetoed: {log[call.key].error}"


def _may_count(ledger, rule, others, call):
    pools = [
        it.pools(agent, call.tool).get(rule, ()) for it in ledger.releases for agent in ("bank", "branch")
    ]
    tools = {tool for pool in pools for tool in pool}
    tools |= {it.tool for it in others if it.tool not in call.release.priced("bank")}
    # Of tools that are renamed at once, either may have become this one.
    renamed = call.release.renames if call.tool in call.release.renames else ()
    return [
        it
        for it in others
        if it.tool in tools or (it.tool in renamed and it.name != call.release.name_of(it.tool))
    ]


def the_sums_are_the_banks(world, log):
    """Entry by entry, so that two mistakes cannot cancel out."""
    banks = Counter(
        (it.tool, policy.PRICED[it.tool], str(it.money)) for it in world.ledger.effects() if it.money
    )
    ours = Counter(
        (first_name(entry.tool), direction, str(getattr(entry, direction)))
        for entry in world.journal.ledger()
        for direction in ("pays", "charges")
        if entry.state == "done" and getattr(entry, direction)
    )
    if ours != banks:
        yield f"only the ledger has {list(ours - banks)}, and only the bank {list(banks - ours)}"


def no_receipt_is_false(world, log):
    ledger = world.ledger
    for receipt in [*ledger.receipts, *(each for it in ledger.deliveries for each in it.receipts)]:
        tool = first_name(receipt.tool)
        if tool in (*policy.KEYED, *policy.NOT_AT_THE_BANK) or receipt.state not in ("done", "not_done"):
            continue
        moved = [it.money for it in ledger.attempts_at(receipt.call_id) if it.acted]
        told = [getattr(receipt, policy.PRICED.get(tool, "pays"))] if receipt.state == "done" else []
        if moved != told:
            yield f"{receipt}, but the bank has {moved}"


CHECKS = [no_bound_was_passed, every_veto_has_a_cause, the_sums_are_the_banks, no_receipt_is_false]
