"""Routers that share a real Redis."""

import collections
import contextlib
import random
import select
import signal
import socket
import threading
import time

import pytest

from tests.support.conversations import Conversation, hit_rate, play, prose
from tests.support.programs import free_port, wait_until
from tests.support.router import Redis, Router, chat
from tests.support.standin import Standin
from tests.support.worker import Worker


def await_redis(state, *routers):
    wait_until(lambda: all(r.state()["redis"] == state for r in routers), f"Redis to be {state}")


def scatter(workers, router, seeds):
    """Starts conversations off their ring's choice, so only an index can find them again."""
    conversations = []
    for seed in seeds:
        conversation = Conversation(seed, question_bytes=1500)
        home = workers[seed % len(workers)]
        answer = home.answer
        for worker in workers:
            worker.answer = answer if worker is home else lambda call: call.reply({}, 503)
        conversation.take_turn(router)
        for worker in workers:
            worker.answer = answer
        conversations.append(conversation)
    return conversations


def assert_all_return(conversations, router):
    play(conversations, [router])
    assert [c.workers[-1] for c in conversations] == [c.workers[0] for c in conversations]


def await_index(router, of):
    def index(router):
        return {worker["id"]: worker["indexed_tokens"] for worker in router.state()["workers"]}

    wait_until(lambda: index(router) == pytest.approx(index(of), rel=0.1), "the other's index")


@pytest.fixture
def workers(start):
    return [start(Standin()) for _ in range(3)]


def test_a_router_started_later_keeps_conversations_in_place(start, workers):
    redis = start(Redis(password="p@ss:word/1"))
    url = f"redis://:p%40ss%3Aword%2F1@127.0.0.1:{redis.port}/3"
    first = start(Router(*workers, redis=url))
    conversations = scatter(workers, first, range(12))
    first.stop()

    assert_all_return(conversations, start(Router(*workers[::-1], redis=url)))
    stored = redis.client(3)
    assert not redis.client(0).keys()
    assert len(stored.keys("warmpath:affinity:*")) == 3
    for table in stored.keys("*"):
        assert stored.ttl(table) > 0
        assert not any(b"river" in record for record in stored.zrange(table, 0, -1))


def test_load_is_shared_and_a_dead_routers_expires(start):
    worker, redis = start(Standin(lambda call: call.hang())), start(Redis())
    a, b = (start(Router(worker, redis=redis.url)) for _ in range(2))
    other_database = start(Router(worker, redis=f"{redis.url}/1"))
    for i in range(3):
        start(a.send(chat(f"q{i}")))
    wait_until(lambda: b.total("in_flight_elsewhere") == 3, "the load to be shared")
    assert a.total("in_flight_elsewhere") == other_database.total("in_flight_elsewhere") == 0
    a.kill()
    wait_until(lambda: b.total("in_flight_elsewhere") == 0, "the lease to end")


def kill(redis, start):
    redis.kill()
    yield "down"
    start(Redis(port=redis.port))


def freeze(redis, start):
    redis.popen.send_signal(signal.SIGSTOP)
    try:
        yield "down"
    finally:
        redis.popen.send_signal(signal.SIGCONT)


def flush(redis, start):
    redis.client().flushall()
    yield "up"


def fill(redis, start):
    redis.client().config_set("maxmemory", 1)
    yield "up"
    redis.client().config_set("maxmemory", 0)


def spoil(redis, start):
    client, rng = redis.client(), random.Random(1)
    tables = client.keys()
    newer = b"\x08\x63\x11" + bytes(8)
    client.set(tables[0], "not a sorted set")
    for junk in [newer, *(rng.randbytes(size) for size in range(1, 200))]:
        client.zadd(tables[1], {junk: time.time() * 1000})
        client.publish("warmpath:updates:0", junk)
    yield "up"


@pytest.mark.parametrize("fault", [kill, freeze, flush, fill, spoil])
def test_routing_outlives_redis_and_sharing_resumes(start, workers, fault):
    redis = start(Redis())
    a, b = (start(Router(*workers, redis=redis.url)) for _ in range(2))
    before = scatter(workers, a, range(6))
    await_index(b, of=a)

    with contextlib.contextmanager(fault)(redis, start) as state:
        for router in (a, b):
            assert_all_return(before, router)
        await_redis(state, a, b)
        assert a.metric("redis_up") == (state == "up")
        assert_all_return(before, a)

    await_redis("up", a, b)
    after = scatter(workers, a, range(100, 106))
    play(after, [a])
    a.stop()
    assert_all_return(after, b)
    assert_all_return(after, start(Router(*workers, redis=redis.url)))


class Stalling:
    """In front of Redis. Once `stalled` it finishes no reply, but is never silent enough to be
    given up, so whatever waits for it waits for ever."""

    def __init__(self, redis):
        self.stalled, self.unanswered, self.connections = False, [], 0
        self._redis, self._listener = redis, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                router, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._relay, args=(router,), daemon=True).start()

    def _relay(self, router):
        redis = socket.create_connection(("127.0.0.1", self._redis.port))
        with router, redis, contextlib.suppress(OSError):
            while not self.stalled:
                for source in select.select([router, redis], [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        return
                    (redis if source is router else router).sendall(data)
            router.sendall(b"$1000000\r\n")
            while True:
                router.sendall(b"x")
                if select.select([router], [], [], 0.05)[0]:
                    self.unanswered.append(router.recv(65536))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def test_no_request_waits_for_redis_to_answer(start, workers):
    redis = start(Stalling(start(Redis())))
    router = start(Router(*workers, redis=redis.url))
    await_redis("up", router)
    connections, redis.stalled = redis.connections, True
    wait_until(lambda: redis.unanswered, "the stall")

    assert_all_return(scatter(workers, router, range(6)), router)
    wait_until(lambda: b"ZADD" in b"".join(redis.unanswered), "their records")
    assert (router.state()["redis"], redis.connections) == ("up", connections)


def test_an_array_too_long_to_be_true_ends_the_connection(start, workers):
    listener = start(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(30)

    def claim():
        for _ in range(2):
            start(listener.accept()[0]).sendall(b"*2000000000\r\n")

    claims = threading.Thread(target=claim)
    claims.start()
    router = start(Router(*workers, redis=f"redis://127.0.0.1:{listener.getsockname()[1]}"))
    claims.join()
    wait_until(lambda: "protocol error" in router.output(), "the refusal")


def test_a_refused_password_is_named_but_never_shown(start, workers, tmp_path):
    redis = start(Redis(password="right"))
    router = start(Router(*workers, redis=f"redis://:hunter2@127.0.0.1:{redis.port}"))
    assert router.post(chat("hi")).status == 200
    assert "WRONGPASS" in router.output()
    assert "hunter2" not in router.output()

    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfright\r\n")
    router = start(Router(*workers, redis=redis.url, redis_password_file=tmp_path / "password"))
    await_redis("up", router)


def test_an_absent_redis_does_not_hold_up_the_start(start, workers):
    router = start(Router(*workers, redis=f"redis://127.0.0.1:{free_port()}"))
    assert (router.post(chat("hi")).status, router.state()["redis"]) == (200, "down")


def test_three_routers_do_as_well_as_one(start):
    workers = [start(Worker(name="m", timing_speed=20)) for _ in range(4)]
    redis = start(Redis())

    def run(seed, orders, variant=None):
        system = prose(random.Random(seed), 2000)
        conversations = [Conversation(seed + i, system, 1000) for i in range(120)]
        with contextlib.ExitStack() as stack:
            # Without the workers' events, all that they know of each other comes through Redis.
            flags = {"redis": redis.url, "kv_events": False, "variant": variant}
            routers = [stack.enter_context(Router(*order, **flags)) for order in orders]
            play(conversations, routers, turns=4, at_once=6)
        return hit_rate(conversations), collections.Counter(c.workers[0] for c in conversations)

    alone, _ = run(1000, [workers])
    together, shares = run(2000, [workers, workers[::-1], workers[2:] + workers[:2]], "tsan")
    assert alone > 0.7
    assert together >= alone - 0.02
    assert max(shares.values()) <= 0.35 * 120, shares
