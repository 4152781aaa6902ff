"""Holding requests in the router never idles a fleet that could take them."""

import contextlib
import itertools
import os
import threading
import time

import pytest

from tests.support.router import Router, chat, read_until
from tests.support.standin import DONE, Standin, event, token, usage

CALLS = 200
PROMPT_BYTES = 16000
SIZES = itertools.cycle([1, 2, 3])


class Fleet:
    """Two engines. While `queueing`, each computes one prompt at a time; afterwards every answer
    takes a second, however many there are, as behind a remote API."""

    def __init__(self, start, metrics):
        self.queueing = True
        self.lock = threading.Lock()
        self.open = self.peak = 0
        self.released = threading.Event()
        self.standins = [self._engine(start, metrics) for _ in range(2)]

    def _engine(self, start, metrics):
        gpu, unanswered = threading.Lock(), []

        def answer(call):
            if b"linger" in call.body:
                call.begin()
                call.write(token())
                self.released.wait(60)
                return call.die()
            with self.lock:
                self.open += 1
                self.peak = max(self.peak, self.open)
            unanswered.append(call)
            with gpu if self.queueing else contextlib.nullcontext():
                time.sleep(len(call.body) * 1e-6 if self.queueing else 1)
            unanswered.remove(call)
            with self.lock:
                self.open -= 1
            counts = {"choices": [], "usage": usage(len(call.body) // 4, 0)}
            if not call.json["stream"]:
                return call.reply(counts)
            call.begin()
            call.write(token() + event(counts) + DONE)
            call.end()

        def report(call):
            waiting = max(len(unanswered) - 1, 0) if self.queueing else 0
            call.reply(f"vllm:num_requests_waiting {waiting}\n".encode())

        standin = start(Standin(answer))
        if metrics:
            standin.pages["/metrics"] = report
        return standin


def send_at_once(router, count, stream):
    sizes = [PROMPT_BYTES // 2 * next(SIZES) for _ in range(count)]
    bodies = [chat(os.urandom(size // 2).hex(), stream=stream) for size in sizes]
    return [router.send(body, headers="connection: close\r\n") for body in bodies]


def finish(clients):
    for client in clients:
        with client:
            assert read_until(client).startswith(b"HTTP/1.1 200")


def teach_that_it_queues(router):
    """Keeps both engines overloaded until the router has often been seen to hold requests."""
    clients, sightings = send_at_once(router, 12, stream=True), 0
    for _ in range(500):
        finish([clients.pop(0)])
        clients += send_at_once(router, 1, stream=True)
        sightings += router.state()["held"] > 0
        if sightings == 12:
            return finish(clients)
    pytest.fail("the router does not hold requests from engines that queue")


@pytest.mark.parametrize("history", ["none", "queued", "queued and still busy"])
@pytest.mark.parametrize("metrics", [True, False], ids=["metrics", "no metrics"])
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_every_call_is_with_a_worker_before_the_first_is_answered(start, history, metrics, stream):
    fleet = Fleet(start, metrics)
    # Unsanitized, since 200 calls must get through within the stand-ins' one second.
    router = start(Router(*fleet.standins, variant="release"))
    while "busy" in history and not all(standin.calls for standin in fleet.standins):
        read_until(start(router.send(chat(f"{os.urandom(8).hex()} linger", stream=True))), b"data:")
    if history != "none":
        teach_that_it_queues(router)

    fleet.queueing, fleet.peak = False, 0
    finish(send_at_once(router, CALLS, stream))
    fleet.released.set()
    assert fleet.peak == CALLS
