"""A real SMTP server on loopback, for the support agent to send to."""

import socket
from contextlib import contextmanager

from aiosmtpd.controller import Controller


class Mailbox:
    def __init__(self):
        self.envelopes, self.answer = [], "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        if self.answer is None:
            server.transport.abort()
        return self.answer or "250 OK"


@contextmanager
def mail_server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Mailbox(), hostname="127.0.0.1", port=port, ready_timeout=60)
    server.start()
    monkeypatch.setenv("TOOLRAIL_DEMO_SMTP", f"smtp://127.0.0.1:{port}")
    try:
        yield server.handler
    finally:
        server.stop()
