"""An application that uses its journal and then forks. Run it as a script, or load `application` in gunicorn.

`SHOP_FOLDER` holds the journal and the file of payments.
"""

import multiprocessing
import os
import sys
import threading
from pathlib import Path

from toolrail import Agent, tool
from toolrail.testing import Call, FakeClaude

FOLDER = Path(os.environ["SHOP_FOLDER"])


@tool(effect="write")
def refund(order: str) -> str:
    """Pays an order back."""
    with (FOLDER / "paid").open("a") as paid:
        print(order, file=paid)
    return "refunded"


def reply(request):
    first, *later = request["messages"]
    return "Done." if later else Call("refund", {"order": first["content"][0]["text"]})


agent = Agent("shop", tools=[refund], client=FakeClaude(reply).client(), db=FOLDER / "journal.db")


def deliver(order):
    return agent.run_sync(order, user="ann", message_id=order).text


deliver("before")  # so that there are connections to inherit
agent.journal.calls()


def application(environ, start_response):
    text = deliver(environ["PATH_INFO"].strip("/"))
    start_response("200 OK", [])
    return [text.encode()]


def close_when_told():
    """What a gunicorn master's housekeeping may do, long after it has forked its workers."""
    os.read(0, 1)
    agent.journal.close()
    print("let go", flush=True)


def work(ready):
    """Delivers one message at once and one when stdin closes. Then it dies, with no clean-up."""
    deliver("first")
    ready.send("ready")
    os.read(STDIN, 1)
    deliver("second")
    os._exit(0)


def main(way):
    """Starts a worker, closes the journal, and says so. After a plain fork it does not wait to exit."""
    heard, ready = multiprocessing.Pipe(duplex=False)
    if way == "multiprocessing":
        multiprocessing.get_context("fork").Process(target=work, args=(ready,)).start()
    elif os.fork() == 0:
        work(ready)
    ready.close()
    heard.recv()
    if way != "fork and exit":
        agent.journal.close()
    print("let go", flush=True)


if __name__ == "__main__":
    STDIN = os.dup(0)  # multiprocessing closes the child's own
    main(sys.argv[1])
else:
    threading.Thread(target=close_when_told, daemon=True).start()
