"""Workers that fail, hang, restart or are merely busy."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.conversations import Conversation, play
from tests.support.programs import wait_until
from tests.support.router import Router, chat, encode, read_until
from tests.support.standin import DONE, Standin, answer_plainly, event, token


def warm_pair(start, **flags):
    """A router, a conversation, the worker that holds it, and the other."""
    workers = [start(Standin()) for _ in range(2)]
    router = start(Router(*workers, **{"threads": 1, **flags}))
    conversation = Conversation(1, question_bytes=3000)
    conversation.take_turn(router)
    return router, conversation, *sorted(workers, key=lambda worker: not worker.calls)


def headers_then_death(call):
    call.begin()
    call.die()


def error_in_a_stream(call):
    call.begin()
    call.write(event({"error": {"message": "the engine died", "code": 500}}) + DONE)
    call.end()


FAULTS = {
    "an error event": error_in_a_stream,
    "500": lambda call: call.reply({"error": "broken"}, 500),
    "reset": lambda call: call.die(),
    "headers, then death": headers_then_death,
    "not HTTP": lambda call: call.connection.sendall(b"hello\r\n\r\n"),
    "silence": lambda call: call.hang(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_before_output_is_retried_and_credited_to_who_served(start, fault):
    router, conversation, home, other = warm_pair(start, reply_timeout="500ms")
    home.answer = FAULTS[fault]
    conversation.take_turn(router)
    home.answer = answer_plainly
    conversation.take_turn(router)
    assert conversation.workers[1:] == [router.worker(other)["id"]] * 2
    assert other.calls[0].body == home.calls[1].body
    assert (router.worker(home)["faults"], router.metric("retries_total")) == (1, 1)


def test_a_dead_worker_costs_nothing_and_returns_cold(start):
    router, conversation, home, other = warm_pair(start, health_interval="1h")
    home.close()
    conversation.take_turn(router)
    assert conversation.workers[1] == router.worker(other)["id"]
    assert router.worker(home)["state"] == "down"

    wait_until(lambda: router.worker(home)["problem"], "a probe to find it closed")
    start(Standin(port=home.port))
    wait_until(lambda: router.worker(home)["state"] == "up", "it to return")
    assert router.worker(home)["indexed_tokens"] == 0


def test_a_restart_between_two_probes_shows_in_the_metrics(start):
    router, _, home, _ = warm_pair(start, health_interval="50ms")
    home.metrics = "process_start_time_seconds 1000.5\nvllm:num_requests_waiting 7\n"
    wait_until(lambda: router.worker(home)["waiting"] == 7, "a scrape")
    assert router.worker(home)["indexed_tokens"] > 0
    home.metrics = "process_start_time_seconds 2000.5\n"
    wait_until(lambda: router.worker(home)["indexed_tokens"] == 0, "a cold worker")


def test_a_pooled_connection_that_was_just_closed_costs_nothing(start):
    router, conversation, home, _ = warm_pair(start)
    pooled = home.calls[0].connection
    home.answer = lambda call: call.die() if call.connection is pooled else answer_plainly(call)
    conversation.take_turn(router)
    assert (conversation.returns, len(home.calls)) == (1, 3)
    assert (router.total("faults"), router.metric("retries_total")) == (0, 0)


@pytest.mark.parametrize("fault", ["500", "silence"])
def test_a_failing_worker_is_ejected_for_a_while_but_not_most_of_the_fleet(start, fault):
    workers = [start(Standin(FAULTS[fault])), start(Standin()), start(Standin())]
    flags = {"reply_timeout": "250ms", "ejection": "3s", "health_interval": "50ms"}
    router = start(Router(*workers, **flags))

    def states():
        return [router.worker(worker)["state"] for worker in workers]

    seeds = iter(range(1000))

    def send(count):
        play([Conversation(next(seeds)) for _ in range(count)], [router], at_once=count)

    wait_until(lambda: send(3) or states()[0] == "ejected", "the ejection", 20)
    seen = len(workers[0].calls)
    workers[0].answer, workers[1].answer = answer_plainly, FAULTS["500"]
    while router.worker(workers[1])["faults"] < 7:
        send(1)
    assert (states(), len(workers[0].calls)) == (["ejected", "up", "up"], seen)
    wait_until(lambda: states()[0] == "up", "its return")


@pytest.mark.parametrize("status", [400, 429, 500, 503])
def test_what_fails_everywhere_is_the_clients_and_blames_nobody(start, status):
    workers = [start(Standin(lambda call: call.reply({"why": "engine"}, status))) for _ in range(3)]
    router = start(Router(*workers, threads=1))
    for i in range(100):
        reply = router.post(chat(f"q{i}"))
        assert (reply.status, reply.json) == (status, {"why": "engine"})
    assert router.total("faults") == 0
    assert router.total("indexed_tokens") == 0
    retries = sum(len(worker.calls) for worker in workers) - 100
    assert retries == 0 if status == 400 else 20 <= retries <= 40


def test_a_request_that_kills_workers_is_tried_on_only_two(start):
    workers = [start(Standin(FAULTS["reset"])) for _ in range(4)]
    assert start(Router(*workers)).post(chat("poison")).status == 502
    assert sum(len(worker.calls) for worker in workers) == 2


def test_so_is_one_that_kills_them_through_pooled_connections(start):
    workers = [start(Standin()) for _ in range(4)]
    router = start(Router(*workers, threads=1, policy="round-robin"))
    for _ in workers:
        assert router.post(chat("fills a pool")).status == 200
    for worker in workers:
        worker.answer = lambda call, worker=worker: worker.close()
    assert router.post(chat("poison")).status == 502
    assert sorted(len(worker.calls) for worker in workers) == [1, 1, 2, 2]


def test_a_slow_probe_is_forgiven_while_streams_advance(start):
    router, _, home, _ = warm_pair(start, health_interval="50ms", health_timeout="300ms")
    stop = threading.Event()

    def trickle(call):
        call.begin()
        while not stop.wait(0.02):
            call.write(token())
        call.write(DONE)
        call.end()

    home.answer = trickle
    client = start(router.send(home.calls[0].body))
    read_until(client, b"data:")
    probes = len(home.probes)
    home.pages["/health"] = lambda call: call.hang()
    wait_until(lambda: sum(p.target == "/health" for p in home.probes[probes:]) > 5, "probes")
    assert router.worker(home)["state"] == "up"

    stop.set()
    wait_until(lambda: router.worker(home)["state"] == "down", "silence to count")
    assert router.worker(home)["indexed_tokens"] > 0


def test_when_all_look_down_they_are_still_tried(start):
    router, conversation, *workers = warm_pair(start, health_interval="20ms")
    for worker in workers:
        worker.pages["/health"] = lambda call: call.reply({}, 503)
    wait_until(lambda: router.metric("upstream_up") == 0, "both to look down")
    conversation.take_turn(router)
    assert conversation.returns == 1


def test_a_huge_prompt_and_hung_metrics_do_not_stall_streams_or_liveness(start):
    gate = threading.Event()

    def answer(call):
        if len(call.body) > 1000:
            return call.reply({})
        call.begin()
        while not gate.wait(0.1):
            call.write(token())
        call.write(token("after"))

    worker = start(Standin(answer))
    router = start(Router(worker, variant="release", threads=1, health_interval="50ms"))
    hung = threading.Event()
    worker.pages["/metrics"] = lambda call: hung.set() or call.hang()
    streams = [start(router.send(chat(f"q{i}", stream=True))) for i in range(50)]
    for stream in streams:
        read_until(stream, b"data:")
    assert hung.wait(10)

    # On a shared machine a gap would show the neighbours. What the router adds to one is its own
    # time on the core, and that includes reading and sending the body, between which streams go on.
    huge, before = encode(chat("a line of text\n" * 1_400_000)), router.cpu_seconds()
    client = start(router.send(huge))
    assert router.page("/healthz") == "ok\n"
    read_until(client, b"200 OK")
    assert router.cpu_seconds() - before < 0.15
    gate.set()
    for stream in streams:
        read_until(stream, b"after")


def test_a_huge_prompt_adds_little_to_a_token_gap_or_a_liveness_check(start):
    def answer(call):
        if len(call.body) > 1000:
            return call.reply({})
        call.begin()
        relayed.append(call)
        call.write(token("begun"))
        call.hang(120)

    relayed, worker = [], start(Standin(answer))
    router = start(Router(worker, variant="release", threads=1))
    worker.pages["/metrics"] = lambda call: call.hang()
    streams = [start(router.send(chat(f"q{i}", stream=True))) for i in range(50)]
    for stream in streams:
        read_until(stream, b"begun")
    probe = next(call for call in relayed if b'"q0"' in call.body)
    huge = encode(chat("a line of text\n" * 1_400_000))

    def is_prompt():
        gaps, checks = [], []
        with ThreadPoolExecutor(1) as pool:
            upload = pool.submit(router.post, huge)
            while not upload.done():
                began = time.monotonic()
                probe.write(token("next"))
                read_until(streams[0], b"next")
                gaps.append(time.monotonic() - began)
                router.page("/healthz")
                checks.append(time.monotonic() - began - gaps[-1])
        return upload.result().status == 200 and max(gaps) < 0.05 and max(checks) < 0.1

    # A stall of the router's own would be in every try; one of a busy machine's is not.
    assert any(is_prompt() for _ in range(30))
