"""The tools whose money is in a quote, and their rules. Each story draws which of them it has."""

import functools

from tests.simulation import policy
from tests.simulation.bank import attempt, request_of
from toolrail import Context, Deferred, Quote, tool
from toolrail.rules import Once, Signoff, Total

RULES = {
    "once an invoice": functools.partial(Once, "invoice"),
    "once a tenant's invoice": functools.partial(Once, "invoice", per="data.tenant"),
    "once an item": functools.partial(Once, "items"),
    "once a coupon": functools.partial(Once, "coupon"),
    "a user's total": functools.partial(Total, at_most=policy.TOTAL),
    "a tenant's total": functools.partial(Total, at_most=policy.TOTAL, per="data.tenant"),
    "a signoff": functools.partial(Signoff, 2, by=policy.SIGNERS, above=policy.SIGNED_ABOVE),
}


def _priced_tool(name, direction):
    async def quote(ctx, arguments):
        world = ctx.deps.world
        price = world.ledger.price_of(arguments["invoice"])
        world.ledger.quoted.append(request_of(ctx, name, arguments, price))
        return Quote(f"{name} {arguments['invoice']}", **{direction: price})

    async def work(
        ctx: Context, invoice: str, items: tuple[str, ...] = (), coupon: str | None = None, reason: str = ""
    ) -> str | Deferred:
        """Moves the invoice's money."""
        arguments = {"invoice": invoice, "items": list(items), "coupon": coupon, "reason": reason}
        defers = ctx.deps.release.defers
        said = await attempt(ctx, name, arguments, money=getattr(ctx.quote, direction), defers=defers)
        return Deferred("It takes a while.", timeout=policy.EXPORT_SECONDS) if defers else said

    async def receipt(ctx, arguments, result):
        made = ctx.deps.world.ledger.attempts_at(ctx.idempotency_key)
        return Quote(f"{name} went through", **{direction: made[-1].money})

    own_receipt = receipt if name == "repay" else None
    return tool(name=name, effect="write", timeout=policy.TIMEOUT, quote=quote, receipt=own_receipt)(work)


TOOLS = {name: _priced_tool(name, direction) for name, direction in policy.PRICED.items()}


def of(release, agent):
    """An agent's priced tools, and the rules that it has itself."""
    names, own = release.priced(agent), []
    rules = {name: [] for name in names}
    for rule, sharing in release.rules.items():
        shared = RULES[rule]()
        # Any other rule of an agent's would also hold for the tools that have no quote.
        if sharing == "the agent" and rule.startswith("once") and names:
            own.append(shared)
            continue
        for name in names:
            if rule in release.pools(agent, name):
                separate = {"a name": RULES[rule](name=rule), "nobody": RULES[rule]()}
                rules[name].append(separate.get(sharing, shared))
    gates = dict.fromkeys(release.gates, True)
    return [TOOLS[name].replace(rules=rules[name], **gates) for name in names], own
