"""Round trips to PostgreSQL for each turn, counted on the wire. It needs TOOLRAIL_TEST_POSTGRES."""

import asyncio
import os

import sqlalchemy as sa
from anthropic import AsyncAnthropic

from benchmarks import processes, report, script
from benchmarks.contestants import on_toolrail

WARM_UP, CONVERSATIONS = 8, 10
SHAPES = {"3 turns with writes": (3, True), "10 turns of reads": (10, False)}


class Wire:
    """Stands between client and server, and counts each time that the server answers."""

    def __init__(self, url):
        self._url, self.trips = url, 0

    async def serve(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(self._url.host, self._url.port)
        asked = False

        async def carry(reader, writer, *, answers):
            nonlocal asked
            while data := await reader.read(1 << 16):
                self.trips += answers and asked
                asked = not answers
                writer.write(data)
            writer.close()

        await asyncio.gather(
            carry(client_reader, server_writer, answers=False),
            carry(server_reader, client_writer, answers=True),
        )


def _count(pipe, api, db):
    async def work():
        url = sa.make_url(db)
        wire, found = Wire(url), []
        listener = await asyncio.start_server(wire.serve, "127.0.0.1", 0)
        through = url.set(host="127.0.0.1", port=listener.sockets[0].getsockname()[1])
        async with on_toolrail.build(
            AsyncAnthropic(base_url=api), through.render_as_string(False), 10
        ) as agent:
            for turns, write in SHAPES.values():
                for number in range(WARM_UP + CONVERSATIONS):
                    if number == WARM_UP:
                        wire.trips = 0
                    await agent.run(script.question(number, turns, write=write), user=f"{turns}-{number}")
                found.append(wire.trips / CONVERSATIONS / turns)
        await asyncio.sleep(0.2)  # for the wire to see its connections close
        pipe.send(found)

    asyncio.run(work())


def main(options):
    if not os.environ.get("TOOLRAIL_TEST_POSTGRES"):
        return print("Round trips are not counted, since TOOLRAIL_TEST_POSTGRES is not set.\n")
    with (
        processes.scripted_api() as api,
        processes.postgres() as db,
        processes.child(_count, api.url, db) as pipe,
    ):
        counted = pipe.recv()
    return report.table(
        "Round trips to PostgreSQL",
        ["For each turn of", "Trips"],
        [(shape, f"{trips:.1f}") for shape, trips in zip(SHAPES, counted, strict=True)],
        "Each conversation is a new user's, under a daily cap, and its start and its lock are included.",
    )
