"""With a transaction as `deps`, the log says `ok` only for what can no longer be rolled back."""

import asyncio
import contextlib
import contextvars
import signal
import threading

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict
from sqlalchemy import orm

from tests.agents import eventually, outcomes
from tests.processes.children import at, die
from tests.processes.shop import reach, wait_until
from toolrail import Context, ModelError, SetupError, ToolError, TransientError, tool
from toolrail.server import create_app
from toolrail.testing import Call, Fault

CREDIT = Call("credit", {"euros": 30})


def bank_at(folder):
    engine = sa.create_engine(f"sqlite:///{folder}/bank.db", poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS credits (id INTEGER PRIMARY KEY, euros)")
    return engine


def credited(bank):
    with bank.connect() as connection:
        return connection.exec_driver_sql("SELECT euros FROM credits").scalars().all()


@pytest.fixture
def bank(tmp_path):
    return bank_at(tmp_path)


def insert(ctx, arguments):
    ctx.deps.exec_driver_sql("INSERT INTO credits (euros) VALUES (?)", (arguments["euros"],))
    return "credited"


@tool(effect="write", timeout=120)
def credit(ctx: Context, euros: int) -> str:
    """Credits the account."""
    done = insert(ctx, {"euros": euros})
    reach("inserted")
    return done


def blocking(bank):
    return lambda ctx: bank.begin()


def asynchronous(bank):
    @contextlib.asynccontextmanager
    async def begin(ctx):
        with bank.begin() as connection:
            yield connection

    return begin


@pytest.fixture(params=[blocking, asynchronous])
def transaction(request, bank):
    return request.param(bank)


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_an_api_error_after_a_credit_does_not_roll_it_back(scripted, bank, transaction, effect):
    calls = [CREDIT, Call("credit", {"euros": 5})]
    agent, _ = scripted([calls, Fault.status(401)], credit.replace(effect=effect), deps_factory=transaction)
    with pytest.raises(ModelError):
        await agent.run("Credit me")
    assert ([call.outcome for call in agent.journal.calls()], credited(bank)) == (["ok", "ok"], [30, 5])


async def test_a_cancel_after_a_credit_does_not_roll_it_back(scripted, bank, transaction):
    agent, _ = scripted([CREDIT, "Credited. " * 500], credit, deps_factory=transaction)
    async with contextlib.aclosing(agent.stream("Credit me")) as events:
        async for event in events:
            if event.kind == "call_finished":
                assert credited(bank) == [30]
                break
    assert credited(bank) == [30]


async def test_our_own_errors_never_reach_the_context(scripted):
    seen = []

    @contextlib.contextmanager
    def watch(ctx):
        try:
            yield
        except BaseException as error:
            seen.append(error)
            raise
        seen.append("left")

    agent, _ = scripted([Fault.status(401)], deps_factory=watch)
    with pytest.raises(ModelError):
        await agent.run("Hi")
    async with agent.replace(briefing=lambda ctx: 1 / 0) as other:
        with pytest.raises(SetupError):
            await other.run("Hi")
    assert seen == ["left", "left"]


@pytest.mark.parametrize("error", [ConnectionError, ToolError, TransientError])
async def test_a_commit_that_fails_leaves_the_call_in_doubt(scripted, error):
    @contextlib.contextmanager
    def failing(ctx):
        yield
        raise error("the commit was lost")

    paying = credit.replace(handler=lambda ctx, arguments: "credited")
    agent, _ = scripted([CREDIT, "I will check."], paying, deps_factory=failing)
    [call] = (await agent.run("Credit me")).calls
    assert (call.outcome, call.attempts) == ("unknown", 1) and "the commit was lost" in call.error


async def test_a_refusal_rolls_back_and_a_retry_starts_afresh(scripted, bank, transaction):
    errors = [ToolError("No."), TransientError(), TransientError()]

    async def halfway(ctx, arguments):
        insert(ctx, arguments)
        if errors:
            raise errors.pop(0)
        return "credited"

    script = [Call("credit", {"euros": 99}), CREDIT, "Done."]
    agent, _ = scripted(script, credit.replace(handler=halfway), deps_factory=transaction)
    assert (outcomes(await agent.run("Credit me")), credited(bank)) == (["error", "ok"], [30])


async def test_a_late_result_counts_only_once_its_transaction_has_committed(scripted, bank, transaction):
    go_on = threading.Event()

    def slow(ctx, arguments):
        go_on.wait(30)
        return insert(ctx, arguments)

    script = [CREDIT, "I will check."]
    agent, _ = scripted(script, credit.replace(handler=slow, timeout=0.05), deps_factory=transaction)
    assert outcomes(await agent.run("Credit me")) == ["unknown"]
    go_on.set()
    await eventually(lambda: agent.journal.calls()[0].outcome == "ok")
    assert credited(bank) == [30]


async def test_a_calls_guard_shares_its_transaction_and_sees_the_managers_variables(scripted):
    tenant, seen = contextvars.ContextVar("tenant", default=None), []

    @contextlib.asynccontextmanager
    async def session(ctx):
        token = tenant.set("acme")
        yield object()
        tenant.reset(token)

    def note(ctx, _):
        seen.append((ctx.deps, tenant.get()))
        return "noted"

    script = [CREDIT, Call("credit", {"euros": 5}), "Done."]
    agent, _ = scripted(script, credit.replace(handler=note), deps_factory=session, guards=[note])
    assert outcomes(await agent.run("Credit me")) == ["ok", "ok"]
    assert seen[0] == seen[1] != seen[2] == seen[3] and {it for _, it in seen} == {"acme"}
    assert tenant.get() is None


async def test_a_result_is_read_while_its_session_is_open(scripted, bank):
    class Base(orm.DeclarativeBase): ...

    class Row(Base):
        __table__ = sa.Table("credits", Base.metadata, autoload_with=bank)

    class Credit(BaseModel):
        model_config = ConfigDict(from_attributes=True)
        euros: int

    @tool(effect="write")
    def credit(ctx: Context, euros: int) -> Credit:
        """Credits the account."""
        ctx.deps.add(row := Row(euros=euros))
        return row

    agent, _ = scripted([CREDIT, "Done."], credit, deps_factory=lambda ctx: orm.sessionmaker(bank).begin())
    assert (await agent.run("Credit me")).calls[0].output == {"euros": 30} and credited(bank) == [30]


def credits_once(request):
    return CREDIT if len(request["messages"]) == 1 else "Done."


def agent_of(shop):
    return shop.agent(tools=[credit], deps_factory=blocking(bank_at(shop.folder)))


async def credit_and_die(shop, point):
    at(point, die)
    await agent_of(shop).run("Credit me", conversation=point, user=point)


async def test_after_kill_9_at_any_point_ok_means_that_the_row_is_there(open_shop, spawn, bank):
    shop, _ = open_shop(credits_once)
    ends = set()
    async with agent_of(shop) as agent:
        agent.journal.calls()
        for point in ["inserted", *(f"{when} commit {n}" for n in (3, 4, 5) for when in ("before", "after"))]:
            before = len(credited(bank))
            assert spawn(credit_and_die, shop, point).was_killed(), point
            await agent.resume(point)
            [call] = agent.journal.calls(conversation=point)
            ends.add((call.outcome, len(credited(bank)) - before))
    assert ends == {("unknown", 0), ("unknown", 1), ("ok", 1)}


async def credit_until_sigterm(shop, handled):
    """With `handled`, as in the service. Otherwise the signal ends the process at once."""
    at("inserted", lambda: (shop.signal("inserted"), shop.wait_for("signalled")))
    agent, stop = agent_of(shop), asyncio.Event()
    if not handled:
        await agent.run("Credit me", conversation="c")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    app = create_app(agent, tokens=shop.folder / "tokens")
    async with app.lifespan(app):
        running = asyncio.create_task(agent.run("Credit me", conversation="c"))
        await stop.wait()
        asyncio.get_running_loop().call_later(0.05, shop.signal, "signalled")
    await asyncio.gather(running, return_exceptions=True)


@pytest.mark.parametrize(("handled", "outcome", "rows"), [(True, "ok", [30]), (False, "unknown", [])])
async def test_sigterm_inside_the_transaction(open_shop, spawn, bank, handled, outcome, rows):
    shop, _ = open_shop(credits_once)
    child = spawn(credit_until_sigterm, shop, handled)
    wait_until(lambda: (shop.folder / "inserted").exists() or (not child.alive and child.result()))
    child.send(signal.SIGTERM)
    wait_until(lambda: not child.alive)
    async with agent_of(shop) as agent:
        await agent.resume("c")
        assert ([call.outcome for call in agent.journal.calls()], credited(bank)) == ([outcome], rows)
