"""A client that leaves takes its work with it, and costs no worker its standing."""

import time

import pytest

from tests.support.programs import wait_until
from tests.support.router import Router, chat, read_until
from tests.support.standin import Standin, answer_plainly, token


def before_headers(call):
    call.hang()


def in_silent_prefill(call):
    call.begin()
    call.hang()


def mid_stream(call):
    call.begin()
    call.write(token("first"))
    call.hang()


@pytest.mark.parametrize(
    ("answer", "stream"),
    [
        (before_headers, True),
        (in_silent_prefill, True),
        (mid_stream, True),
        (before_headers, False),
    ],
)
def test_the_workers_connection_closes_at_once(start, answer, stream):
    workers = [start(Standin(answer)) for _ in range(2)]
    router = start(Router(*workers))
    with router.send(chat("hi", stream=stream)) as client:
        (call,) = wait_until(lambda: workers[0].calls + workers[1].calls, "the request")
        if answer is mid_stream:
            read_until(client, b"first")
    closed_at = time.monotonic()

    assert wait_until(lambda: call.left_at, "the router to hang up") - closed_at < 0.25
    router.settle()
    assert len(workers[0].calls + workers[1].calls) == 1
    assert (router.total("faults"), router.metric("retries_total")) == (0, 0)
    assert router.metric('requests_total{api="chat",code="499"}') == 1


def queueing_worker(start):
    """A worker with a queue that never moves, behind which the router will hold requests."""

    def answer_only_once(call):
        worker.answer = before_headers
        time.sleep(0.2)
        answer_plainly(call)

    worker = start(Standin(answer_only_once))
    worker.metrics = "vllm:num_requests_waiting 5\nvllm:num_requests_running 1\n"
    return worker


def fill_until_held(start, router):
    """Returns the socket of the request that is held, and how many were sent before it."""
    assert router.post(chat("This one shows how slow the worker is.", stream=True)).status == 200
    for number in range(50):
        client = start(router.send(chat(f"{number}:" + "long prompt " * 50_000, stream=True)))
        wait_until(
            lambda sent=number + 1: router.total("in_flight") + router.state()["held"] == sent,
            "the request to be placed",
        )
        if router.state()["held"]:
            return client, number + 1
        time.sleep(0.1)
    raise AssertionError("nothing was held")


def test_a_held_request_is_never_sent(start):
    worker = queueing_worker(start)
    router = start(Router(worker))
    held, sent = fill_until_held(start, router)
    held.close()
    wait_until(lambda: not router.state()["held"], "the held request to go")

    worker.answer = lambda call: call.reply({})
    for call in worker.calls[1:]:
        call.reply({})
    router.settle()
    assert len(worker.calls) == router.total("requests") == sent
    assert router.total("faults") == 0


def test_a_held_request_leaves_when_there_is_room_and_a_full_queue_says_so(start):
    worker = queueing_worker(start)
    router = start(Router(worker, max_held=1))
    held, _ = fill_until_held(start, router)
    refused = router.post(chat("one too many " * 50_000, stream=True))
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert "limit of 1 waiting" in refused.json["error"]["message"]

    worker.answer = lambda call: call.reply({"held": "no more"})
    for call in worker.calls[1:]:
        call.reply({})
    read_until(held, b"no more")
    assert router.metric("held_seconds_count") == 1
