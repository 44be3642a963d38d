"""Carries requests to the fake API inside the process, on whichever event loop sends them."""

import asyncio
from collections.abc import AsyncIterator

import httpx2

from toolrail.testing.fake.wire import PING, PING_SECONDS, Handler, Response


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, handle: Handler) -> None:
        self._handle = handle

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            # Timeouts are the transport's job, so without this a client's would never fire.
            async with asyncio.timeout(request.extensions.get("timeout", {}).get("read")):
                response = await self._handle(request.url.path, request.headers, await request.aread())
        except TimeoutError:
            raise httpx2.ReadTimeout("FakeClaude did not answer in time") from None
        if response is None:
            raise httpx2.RemoteProtocolError("FakeClaude disconnected without answering")
        return httpx2.Response(response.status, headers=response.headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._response.chunks:
            await asyncio.sleep(0)  # as on a network, other tasks and cancellations get in between events
            yield chunk
        if self._response.ending == "disconnect":
            raise httpx2.RemoteProtocolError("FakeClaude disconnected in mid-answer")
        while self._response.ending == "stall":
            await asyncio.sleep(PING_SECONDS)
            yield PING
