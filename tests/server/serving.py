"""The service on a real port, and clients for it."""

import asyncio
import contextlib
import json
import re
import socket

import httpx2
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from tests.agents import eventually


class Site:
    def __init__(self, url, application_token, reviewer_token):
        self.url, self._clients = url, []
        self.tokens = {"application": application_token, "reviewer": reviewer_token}
        self.application, self.reviewer = self.client(application_token), self.client(reviewer_token)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx2.AsyncClient(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
        )
        self._clients.append(client)
        return client

    async def signed_in(self, role):
        """A client with a session, and the secret that its forms need."""
        client = self.client()
        page = await client.post("/sign-in", data={"token": self.tokens[role]}, follow_redirects=True)
        return client, re.search(r'name="csrf" value="(\w+)"', page.text)[1]

    async def send(self, message, **fields):
        response = await self.post(message, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    async def post(self, message, **fields):
        return await self.application.post(
            "/v1/messages", json={"message": message, "user": "cust-1", **fields}
        )

    async def stream(self, message, *, after=None, until=None, **fields):
        """Its events, each with its `id`. The connection is dropped at the first of kind `until`."""
        body = {"message": message, "user": "cust-1", "stream": True, **fields}
        headers = {"Last-Event-ID": after} if after else {}
        events, lines = [], {}
        async with self.application.stream("POST", "/v1/messages", json=body, headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            async for line in response.aiter_lines():
                if line:
                    lines.update([line.split(": ", 1)])
                elif "data" in lines:
                    events.append({"id": lines["id"], **json.loads(lines.pop("data"))})
                    assert events[-1]["kind"] == lines["event"]
                    if lines["event"] == until:
                        break
        return events

    async def aclose(self):
        for client in self._clients:
            await client.aclose()


class _Server(uvicorn.Server):
    capture_signals = contextlib.nullcontext


@contextlib.asynccontextmanager
async def listening(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or task.done())
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def error_of(response):
    return response.status_code, response.json()["error"]["type"]


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def figure(text, name, **labels):
    [value] = [
        it.value
        for it in samples(text)
        if it.name == f"toolrail_{name}" and labels.items() <= it.labels.items()
    ]
    return value
