"""Starting, reloading and draining, under load."""

import collections
import itertools
import queue
import random
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import answers, program, wait_until
from tests.support.router import PATHS, Router, chat, read_until
from tests.support.standin import DONE, Standin, answer_plainly, token


def list_workers(config, *workers):
    config.write_text("worker:\n" + "".join(f"  - {worker.url}\n" for worker in workers))


def gated_stream(gate):
    def answer(call):
        if b"long" not in call.body:
            return answer_plainly(call)
        call.begin()
        call.write(token("begun"))
        gate.wait(30)
        call.write(DONE)
        call.end()

    return answer


def test_sigterm_fails_readiness_then_finishes_what_is_open(start):
    gate = threading.Event()
    worker = start(Standin(gated_stream(gate)))
    router = start(Router(worker, drain_delay="3s", drain_timeout="30s"))
    streams = [start(router.send(chat(f"long {i}", stream=True))) for i in range(50)]
    for stream in streams:
        read_until(stream, b"begun")

    assert answers(f"{router.url}/health")
    router.popen.send_signal(signal.SIGTERM)
    wait_until(lambda: not answers(f"{router.admin}/readyz"), "readiness to fail", 2)
    wait_until(lambda: not answers(f"{router.url}/health"), "the clients' port to say so", 2)
    assert answers(f"{router.admin}/healthz")
    wait_until(lambda: router.post(chat("late")).headers["connection"] == "close", "a nudge", 2)
    with pytest.raises(ConnectionError):
        while True:
            assert router.post(chat("late")).status == 200
            time.sleep(0.1)

    gate.set()
    assert all(read_until(stream).endswith(DONE + b"\r\n0\r\n\r\n") for stream in streams)
    assert router.popen.wait(10) == 0


def test_the_drain_has_a_deadline(start):
    gate = threading.Event()
    router = start(Router(start(Standin(gated_stream(gate))), drain_timeout="200ms"))
    stream = start(router.send(chat("long", stream=True)))
    read_until(stream, b"begun")
    router.stop()
    assert b"0\r\n\r\n" not in read_until(stream)
    gate.set()


def test_a_removed_worker_finishes_its_streams_and_gets_nothing_new(start, tmp_path):
    gate, config = threading.Event(), tmp_path / "router.yaml"
    old, new = (start(Standin(gated_stream(gate))) for _ in range(2))
    list_workers(config, old)
    router = start(Router(config=config))
    streams = [start(router.send(chat(f"long {i}", stream=True))) for i in range(10)]
    for stream in streams:
        read_until(stream, b"begun")

    loaded, new.pages["/health"] = new.pages["/health"], lambda call: call.reply({}, 503)
    list_workers(config, new)
    assert router.reload()
    wait_until(lambda: router.worker(new)["problem"], "a failed probe")
    time.sleep(0.2)
    assert router.post(chat("while it loads")).worker == router.worker(old)["id"]
    new.pages["/health"] = loaded
    while len(router.state()["workers"]) == 2:
        assert router.post(chat("meanwhile")).status == 200
    seen = len(old.calls)
    assert router.post(chat("meanwhile")).worker == router.worker(new)["id"]
    gate.set()
    assert len(old.calls) == seen
    for stream in streams:
        read_until(stream, DONE)


@pytest.mark.parametrize(
    "bad", ["worker: [", "wroker: a", "worker: ['ftp://a']", "worker: []", "api-keys: /nowhere"]
)
def test_a_bad_file_changes_nothing(start, tmp_path, bad):
    config, worker = tmp_path / "router.yaml", start(Standin())
    list_workers(config, worker)
    router = start(Router(config=config))
    config.write_text(bad)
    assert not router.reload()
    assert router.post(chat("hi")).worker == router.worker(worker)["id"]


def answer_by_name(call):
    ending = call.headers["x-ending"]
    if ending == "served":
        answer_plainly(call)
    elif ending in ("400", "500"):
        call.reply({}, int(ending))
    elif ending == "reset":
        call.die()
    else:
        call.begin()
        call.write(token("begun"))
        call.die() if ending == "broken" else call.hang()


@pytest.mark.parametrize("variant", ["asan", "tsan"])
def test_every_ending_on_every_route_leaves_nothing_behind(start, tmp_path, variant):
    config, workers = tmp_path / "router.yaml", [start(Standin(answer_by_name)) for _ in range(4)]
    list_workers(config, *workers[:3])
    router = start(Router(config=config, variant=variant, health_interval="1h"))
    descriptors = router.descriptors()
    endings = ["served", "served", "400", "500", "reset", "broken", "left"]
    cases = list(itertools.islice(itertools.cycle(itertools.product(PATHS, endings)), 1000))

    def run(number):
        path, ending = cases[number]
        body = chat(f"q{number % 50} " * 200, stream=number % 2 == 0)
        with router.send(body, path, f"x-ending: {ending}\r\nconnection: close\r\n") as client:
            wire = read_until(client, b"begun" if ending == "left" else None)
        return ending, int(wire.split()[1])

    with ThreadPoolExecutor(8) as pool:
        results = [pool.submit(run, number) for number in range(len(cases))]
        for turn in itertools.takewhile(lambda _: not results[-1].done(), itertools.count()):
            list_workers(config, *(workers[(turn + i) % 4] for i in range(3)))
            assert router.reload()
            assert 0 <= router.total("in_flight") <= 16
            time.sleep(0.1)
        seen = collections.Counter(result.result() for result in results)
    assert turn >= 2
    statuses = {"400": 400, "500": 500, "reset": 502}
    assert set(seen) == {(ending, statuses.get(ending, 200)) for ending in endings}

    router.settle()
    assert router.metric("requests_total") == 1000
    wait_until(lambda: router.metric("connections") == 0, "the clients to go")
    assert router.metric("buffered_bytes") == router.metric("upstream_backlog_seconds") == 0
    wait_until(lambda: router.descriptors() <= descriptors, "idle connections to close")


def test_each_workers_gauge_is_exact_after_every_step(start, tmp_path):
    rng, orders, open_calls = random.Random(1), {}, {}

    def answer(call):
        call.begin()
        call.write(token("begun"))
        ending = orders[call.headers["x-request-id"]].get(timeout=120)
        if ending == "served":
            call.write(DONE)
            return call.end()
        call.die() if ending == "broken" else call.hang()

    config, workers = tmp_path / "router.yaml", [start(Standin(answer)) for _ in range(3)]
    list_workers(config, *workers)
    router = start(Router(config=config, policy="least-load"))
    for step in range(200):
        if step % 40 == 0:
            list_workers(config, *rng.sample(workers, 3))
            assert router.reload()
        if len(open_calls) < rng.randrange(20):
            orders[str(step)] = queue.Queue()
            body = chat(f"q{step}", stream=True)
            client = start(router.send(body, rng.choice(PATHS), f"x-request-id: {step}\r\n"))
            tag = re.search(rb"x-warmpath-worker: (\w+)", read_until(client, b"begun"))[1]
            open_calls[str(step)] = client, tag.decode()
        elif open_calls:
            name, ending = rng.choice(list(open_calls)), rng.choice(["served", "broken", "left"])
            client, _ = open_calls.pop(name)
            orders[name].put(ending)
            if ending != "left":
                read_until(client, b"\r\n0\r\n\r\n" if ending == "served" else None)
            client.close()
            wait_until(lambda: router.total("in_flight") <= len(open_calls), "the call's end")
        gauges = {worker["id"]: worker["in_flight"] for worker in router.state()["workers"]}
        assert +collections.Counter(gauges) == collections.Counter(
            t for _, t in open_calls.values()
        )
    for name in open_calls:
        orders[name].put("served")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give each with --worker"),
        (["--wroker", "a"], "did you mean --worker?"),
        (["--worker", "A:1", "--worker", "http://a:1/v1/"], "http://a:1 is listed twice"),
        (["--worker", "http://u:hunter2@127.0.0.1:1"], "takes no password"),
        (["--worker", "127.0.0.1:1", "--listen", "8080"], "'8080' is not HOST:PORT"),
        (["--worker", "127.0.0.1:1", "--redis", "redis://127.0.0.1:1/x"], "a database number"),
        (["--worker", "127.0.0.1:1", "--tls-cert", "/nowhere"], "go together"),
    ],
)
def test_a_bad_start_says_why(flags, message):
    run = subprocess.run([program("warmpath-router"), *flags], capture_output=True, text=True)
    assert run.returncode in (1, 2)
    assert message in run.stderr
    assert "hunter2" not in run.stderr
    assert "Sanitizer" not in run.stderr


def test_a_second_router_cannot_take_the_first_ones_port(start):
    worker = start(Standin())
    first = start(Router(worker))
    flags = ["--worker", worker.url, "--listen", f"127.0.0.1:{first.port}"]
    run = subprocess.run([program("warmpath-router"), *flags], capture_output=True, text=True)
    assert (run.returncode, "already in use" in run.stderr) == (1, True)
