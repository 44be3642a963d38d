"""Carries requests to the fake API over HTTP/1.1 on a loopback port, from a background thread."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import responses

import h11

from toolrail.testing.fake.wire import MAX_BODY_BYTES, PING, PING_SECONDS, Handler, Response


@contextmanager
def listen(handle: Handler, port: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", port), backlog=4096) as listener:
        loop, stop = asyncio.new_event_loop(), asyncio.Event()

        def run() -> None:
            # Closing the runner cancels the connections that are still open.
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_accept(handle, listener, stop))

        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=run, name="FakeClaude", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


async def _accept(handle: Handler, listener: socket.socket, stop: asyncio.Event) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, h11.RemoteProtocolError, asyncio.CancelledError):
            await _Connection(reader, writer).answer_all(handle)
        writer.close()

    server = await asyncio.start_server(converse, sock=listener, backlog=4096)
    await stop.wait()
    server.close()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER)

    async def answer_all(self, handle: Handler) -> None:
        while (request := await self._receive()) and (response := await handle(*request)):
            await self._answer(response)
            if self._http.our_state is not h11.DONE:
                return
            self._http.start_next_cycle()

    async def _receive(self) -> tuple[str, dict[str, str], bytes] | None:
        path, headers, body = "", {}, bytearray()
        while True:
            match self._http.next_event():
                case h11.NEED_DATA:
                    self._http.receive_data(await self._reader.read(1 << 18))
                case h11.Request(target=target, headers=given):
                    path = target.decode().partition("?")[0]
                    headers = {name.decode(): value.decode("latin-1") for name, value in given}
                case h11.Data(data=data):
                    if len(body) <= MAX_BODY_BYTES:  # enough is kept for it to be refused
                        body += data
                case h11.EndOfMessage():
                    return path, headers, bytes(body)
                case _:
                    return None

    async def _answer(self, response: Response) -> None:
        head = h11.Response(
            status_code=response.status,
            headers=list(response.headers.items()),
            reason=responses.get(response.status, ""),
        )
        end = [h11.EndOfMessage()] if response.ending == "close" else []
        await self._send(head, h11.Data(b"".join(response.chunks)), *end)
        while response.ending == "stall":
            await asyncio.sleep(PING_SECONDS)
            await self._send(h11.Data(PING))

    async def _send(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        await self._writer.drain()
