"""Receivers of deliveries: a function, and a web server on a loopback port."""

import base64
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "whsec_" + base64.b64encode(b"a secret for the tests only.....").decode()


class Inbox:
    """A destination that keeps what it is given, and raises `failure` while that is set."""

    def __init__(self, failure=None):
        self.failure, self.attempts, self.got = failure, [], []

    def __call__(self, delivery):
        failure = self.failure
        self.attempts.append(delivery)
        if failure:
            raise failure
        self.got.append(delivery)

    @property
    def said(self):
        return [(delivery.kind, delivery.text) for delivery in self.got]

    def texts(self, kind="reply"):
        return [delivery.text for delivery in self.got if delivery.kind == kind]


@contextlib.contextmanager
def serving(handler):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Receiver:
    """`answer(headers, body)` gives a status, or a status and headers, or None to hang up."""

    def __init__(self, answer=lambda headers, body: 204):
        self.answer, self.requests = answer, []

    @contextlib.contextmanager
    def serve(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["content-length"])
                if len(body := self.rfile.read(length)) < length:
                    return
                receiver.requests.append((self.path, dict(self.headers), body))
                if (answer := receiver.answer(dict(self.headers), body)) is None:
                    return
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()

        with serving(Handler) as self.url:
            yield self
