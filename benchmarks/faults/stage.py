"""Where a fault is played: two tools with a ledger on disk, and a real process for each act."""

import asyncio
import multiprocessing
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from toolrail.testing import FakeClaude

ASK = "Please refund 129.90 on ORD-088412."
ORDER = {"order_id": "ORD-088412"}
RECEIPT = "RF-KQZT"
FOLLOW_UP = "Are you still there?"
TIMEOUT = 3
CAP = 0.10
THRESHOLD = 100
WINDOW = 20_000
COMPACT_AT = 15_000
PATIENCE = 120

FORKS = multiprocessing.get_context("forkserver")


def preload(modules):
    """Spares each act the seconds that the libraries take to import."""
    FORKS.set_forkserver_preload(modules)


@dataclass
class Stage:
    """One library under one fault. It is copied into the process of each act."""

    desk: type
    fault: str
    folder: Path
    url: str = ""
    chat: str = "ticket"
    price: float = 129.9
    """What the back end says is left to refund."""
    has_rule: bool = False

    def tools(self):
        async def lookup(order_id: str) -> str:
            """Gets the status of an order."""
            self._note("lookups", order_id)
            if self.fault == "hung":
                await asyncio.sleep(3600)
            return "delivered"

        async def refund(order_id: str, amount: float) -> str:
            """Pays money back for an order."""
            if self.fault == "confirm":  # for libraries in which no id of a call survives a crash
                return await self.pay_unless_found(amount, f"{order_id}/{amount}")
            return await self.pay(amount)

        return lookup, refund

    async def pay(self, amount, reference=""):
        self._note("references", reference)
        self._note("refunds", amount)
        if self.fault in ("cancel", "kill-inside", "confirm") and len(self.ledger("refunds")) == 1:
            await asyncio.sleep(3600)  # the money has gone, and the receipt is on its way
        await asyncio.sleep(1 if self.fault == "approval" else 0)
        return RECEIPT

    def objection(self, amount, price, *, refunded):
        """The application's own check, for the peers' hooks. `refunded` is what their messages show."""
        if self.fault == "price" and amount != price:
            return f"The price is now {price:.2f}."
        return "This order has been refunded." if self.has_rule and refunded else None

    def find(self, reference):
        """Gives the receipt of the refund with this reference, if the payment service has one."""
        return RECEIPT if reference in self.ledger("references") else None

    async def pay_unless_found(self, amount, reference):
        return self.find(reference) or await self.pay(amount, reference)

    def ledger(self, name):
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def _note(self, name, entry):
        with (self.folder / name).open("a") as ledger:
            print(entry, file=ledger)

    @contextmanager
    def api(self, script, claude=FakeClaude, **options):
        fake = claude(script, **options)
        with fake.serve() as self.url:
            yield fake

    @contextmanager
    def acting(self, act, *arguments):
        """Runs `act(desk, *arguments)` in a new process, which gets SIGKILL when the block ends."""
        ours, theirs = FORKS.Pipe()
        process = FORKS.Process(target=_perform, args=(theirs, self, act, arguments), daemon=True)
        process.start()
        theirs.close()
        try:
            yield ours
        finally:
            process.kill()
            process.join()

    def act(self, act, *arguments):
        with self.acting(act, *arguments) as pipe:
            return answer(pipe)


def _perform(pipe, stage, act, arguments):
    async def work():
        desk = stage.desk(stage)
        await desk.open()
        pipe.send(await act(desk, *arguments))
        await asyncio.sleep(PATIENCE)

    asyncio.run(work())


def answer(pipe):
    wait_until(pipe.poll)
    return pipe.recv()


def wait_until(happened):
    deadline = time.monotonic() + PATIENCE
    while not happened():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The scene did not get on within {PATIENCE} s, so nothing was observed.")
        time.sleep(0.02)
