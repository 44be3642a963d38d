"""A loopback server that sends exactly the bytes a test gives it, broken ones included."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

import anthropic
import pytest

from toolrail.claude import Claude


class Wire:
    def __init__(self):
        self.requests = []
        self.connections = 0
        self.tasks = set()
        self.answer()

    def answer(self, *parts, status=200, headers=None):
        """Parts are events (dicts), raw bytes, pauses (seconds), or None to drop the connection."""
        self.parts, self.status = parts, status
        self.headers = {"content-type": "text/event-stream", "request-id": "req_1", **(headers or {})}

    def fail(self, status, kind, message, code=None, headers=None):
        error = {"type": kind, "message": message} | ({"details": {"error_code": code}} if code else {})
        headers = {"content-type": "application/json", **(headers or {})}
        self.answer(json.dumps({"type": "error", "error": error}).encode(), status=status, headers=headers)

    @staticmethod
    def start(id="msg_1", **usage):
        usage = {"input_tokens": 10, "output_tokens": 1, **usage}
        message = {"id": id, "type": "message", "role": "assistant", "model": "claude-sonnet-5-6"}
        return {"type": "message_start", "message": {**message, "content": [], "usage": usage}}

    @staticmethod
    def block(index, block, *deltas):
        return [
            {"type": "content_block_start", "index": index, "content_block": block},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    def text(self, index, *pieces):
        deltas = ({"type": "text_delta", "text": piece} for piece in pieces)
        return self.block(index, {"type": "text", "text": ""}, *deltas)

    def call(self, index, *pieces, **fields):
        block = {"type": "tool_use", "id": f"toolu_{index}", "name": "refund", "input": {}, **fields}
        return self.block(index, block, *({"type": "input_json_delta", "partial_json": p} for p in pieces))

    @staticmethod
    def end(stop_reason="end_turn", **usage):
        delta = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
        return [delta, {"type": "message_stop"}]

    def hello(self):
        return [self.start(), *self.text(0, "Hello"), *self.end()]

    async def serve(self, reader, writer):
        self.connections += 1
        self.tasks.add(asyncio.current_task())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while await self.exchange(reader, writer):
                pass
        writer.close()

    async def exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = json.loads(await reader.readexactly(int(headers["content-length"])))
        self.requests.append(SimpleNamespace(path=first.split()[1], headers=headers, body=body))
        if self.status:
            head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
            writer.write(f"HTTP/1.1 {self.status} X\r\n{head}transfer-encoding: chunked\r\n\r\n".encode())
        for part in self.parts:
            if part is None:
                return False
            if isinstance(part, float):
                await asyncio.sleep(part)
                continue
            if isinstance(part, dict):
                part = f"event: {part['type']}\ndata: {json.dumps(part)}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(part), part))
            await writer.drain()
        writer.write(b"0\r\n\r\n")
        return True


@pytest.fixture
async def wire():
    wire = Wire()
    async with await asyncio.start_server(wire.serve, "127.0.0.1", 0) as server:
        wire.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield wire
        for task in wire.tasks:
            task.cancel()
        await asyncio.gather(*wire.tasks)


@pytest.fixture
def ask():
    message = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    return {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [message]}


@pytest.fixture
async def send(wire, ask):
    async with anthropic.AsyncAnthropic(api_key="test", base_url=wire.url) as client:
        yield lambda on_delta=None, **fields: Claude(client).send(ask | fields, on_delta)
