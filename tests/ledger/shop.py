"""A shop that can be deployed again and again on one journal. Its model makes the calls that a test names."""

from decimal import Decimal

from toolrail import Agent, Context, Deferred, Money, Quote, ToolError, tool
from toolrail.testing import Call, FakeClaude


@tool(effect="write", rate="1000/second")
def refund(
    ctx: Context,
    order: str | None = None,
    euros: Decimal = Decimal(1),
    items: tuple[str, ...] = (),
    reason: str = "",
) -> str | Deferred:
    """Refunds an order."""
    if reason == "refused":
        raise ToolError("The bank said no.")
    ctx.deps.paid.append(ctx.quote.pays if ctx.quote else order)
    if reason == "lost":
        raise ConnectionResetError
    return Deferred("It is queued.") if reason == "later" else "paid"


def price(ctx, arguments):
    found = ctx.deps.prices.get(arguments["order"], ToolError("That order is not yours."))
    if isinstance(found, Exception):
        raise found
    return Quote(f"Refund order {arguments['order']}", pays=found)


quoted = refund.replace(quote=price)


def euros(amount):
    return Money(amount, "EUR")


def refunding(order=None, tool="refund", **more):
    return Call(tool, {"order": order, **more})


class Shop:
    def __init__(self, db):
        self.db, self.paid, self.prices, self._replies, self._agents = db, [], {}, [], []
        self.claude = FakeClaude(self._reply)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for agent in self._agents:
            await agent.aclose()
        assert not self.claude.refused

    def deploy(self, *tools, name="support", **settings):
        self.agent = Agent(name, tools=tools, client=self.claude.client(), db=self.db, deps=self, **settings)
        self._agents.append(self.agent)
        return self.agent

    def child(self, *tools, name="billing"):
        return Agent(name, tools=tools).as_tool("Helps.")

    def _reply(self, request):
        return self._replies.pop(0) if self._replies else "Noted."

    def says(self, *replies):
        self._replies = list(replies)

    async def ask(self, *replies, user="kim", **options):
        self.says(*replies)
        return await self.agent.run("Please.", user=user, **options)

    async def outcome(self, *replies, **options):
        """Of the last call."""
        return (await self.ask(*replies, **options)).calls[-1].outcome

    @property
    def told(self):
        """The end of the last request."""
        return str(self.claude.requests[-1]["messages"][-1]["content"])
