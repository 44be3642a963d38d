import os
import queue
import threading

from toolrail.tools import threads


def test_hung_work_never_keeps_other_work_waiting():
    everyone = threading.Barrier(51)
    for _ in range(50):
        threads.start(lambda: everyone.wait(60))
    everyone.wait(60)
    assert not everyone.broken


def test_no_work_is_lost_while_idle_threads_end(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.00005)
    monkeypatch.setattr(threads, "_idle", [])
    done, used = queue.SimpleQueue(), set()
    for _ in range(2000):
        threads.start(lambda: done.put(threading.current_thread()))
        used.add(done.get(timeout=60))
    for thread in used:
        thread.join(60)
    assert not any(thread.is_alive() for thread in used)


def test_a_forked_child_starts_threads_of_its_own():
    done = queue.SimpleQueue()
    while not threads._idle:
        threads.start(lambda: done.put("parent"))
        done.get(timeout=60)
    if (child := os.fork()) == 0:
        ran = threading.Event()
        threads.start(ran.set)
        os._exit(0 if ran.wait(60) else 1)
    assert os.waitpid(child, 0)[1] == 0
