"""The set-up that a story begins with, and what changes about its money: prices, rules and names."""

from tests.simulation import priced
from tests.simulation.ledger import now
from tests.simulation.operations.choices import HOSTS, a_priced_tool, an_invoice, rarely
from tests.simulation.operations.operators import roll_out
from tests.simulation.release import SHARING, Release
from tests.simulation.steps import operation
from toolrail import Money


def a_rule(chance):
    return chance.favourite(list(priced.RULES), 3)


def some_rules(chance):
    return {a_rule(chance): chance.choice(SHARING) for _ in range(chance.choice([0, 1, 1, 2, 3]))}


def if_priced(draw, otherwise):
    return lambda chance: draw(chance) if chance.priced else otherwise


def some_gates(chance):
    return chance.choice([(), (), ("confirm",), ("confirm",), ("approval",), ("confirm", "approval")])


@operation(
    0,
    tools=lambda chance: chance.priced,
    rules=if_priced(some_rules, None),
    gates=if_priced(some_gates, ()),
    defers=if_priced(rarely, False),
    child=if_priced(lambda chance: chance.random() < 0.6, False),
    branch=if_priced(lambda chance: chance.random() < 0.3, False),
    transaction=rarely,
)
def set_up(world, tools=(), rules=None, gates=(), defers=False, child=False, branch=False, transaction=False):
    """The first release. `Release` says what each part means."""
    world.ledger.releases[0] = Release(tools, rules or {}, gates, defers, child, branch, transaction)


@operation(2.5, invoice=an_invoice, to=["0.01 EUR", "59.99 EUR", "100.01 EUR", "150.00 EUR", "60.00 USD"])
def change_price(world, invoice="1042", to="59.99 EUR"):
    world.ledger.prices[invoice.lstrip("#")] = Money.parse(to)
    world.ledger.prices_changed_at = now()


@operation(1.5, host=HOSTS, rule=a_rule, sharing=SHARING[:4])
def deploy_rule(world, host=0, rule="once an invoice", sharing="an object"):
    """A rule is added. One that is there is extended to all priced tools, moved to the agent, or named."""
    if rule in world.release.rules and sharing == "the first tool":
        sharing = "an object"
    return roll_out(world, host, world.release.with_entry("rules", rule, sharing))


@operation(1.2, host=HOSTS, tool=a_priced_tool)
def rename(world, host=0, tool="repay"):
    release = world.release
    return roll_out(world, host, release.with_entry("renames", tool, release.renames.get(tool, 1) + 1))
