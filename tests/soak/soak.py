"""A bounded run through three routers while workers, routers and Redis are killed and rolled.

Run by `make soak`. It fails if a request is lost other than by a crash of its own router, or of the
worker that had begun its stream, or if anything is left behind.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import json
import random
import time

from tests.support.conversations import prose
from tests.support.programs import wait_until
from tests.support.router import CHAT, Redis, Router, chat
from tests.support.worker import Worker

CLIENTS = 48
MIB = 1 << 20
CRASH_WINDOW_SECONDS = 2.0


class Soak:
    def __init__(self, requests, seconds):
        self.wanted, self.deadline = requests, time.monotonic() + seconds
        self.counts = collections.Counter()
        self.faults = []
        self.crashed_at = {}  # by a worker's tag, or by a router
        self.redis = Redis()
        self.workers = [self.start_worker() for _ in range(4)]
        self.routers = [self.start_router() for _ in range(3)]
        self.footprints = []

    def start_worker(self, port=None):
        flags = {"timing_speed": 10_000, "kv_cache_tokens": 100_000}
        return Worker(name="m", port=port, variant="release", **flags)

    def start_router(self):
        flags = {"redis": self.redis.url, "drain_delay": "500ms", "drain_timeout": "20s"}
        return Router(*self.workers, variant="release", threads=1, **flags)

    @property
    def running(self):
        return self.counts["sent"] < self.wanted and time.monotonic() < self.deadline

    # ---- Changes to the fleet. The first router is never replaced, so that a leak would show. ----

    def roll_worker(self, turn, crash=False):
        worker = self.workers[turn % 4]
        if crash:
            self.crashed_at[self.routers[0].worker(worker)["id"]] = time.monotonic()
        worker.kill() if crash else worker.stop()
        time.sleep(0.3)
        self.workers[turn % 4] = self.start_worker(worker.port)

    def crash_worker(self, turn):
        self.roll_worker(turn, crash=True)

    def roll_router(self, turn, crash=False):
        old, new = self.routers[1 + turn % 2], self.start_router()
        self.routers[1 + turn % 2] = new
        if crash:
            self.crashed_at[old] = time.monotonic()
        old.kill() if crash else old.stop()

    def crash_router(self, turn):
        self.roll_router(turn, crash=True)

    def crash_redis(self, _):
        self.redis.kill()
        time.sleep(1)
        self.redis = Redis(port=self.redis.port)

    def reload_router(self, _):
        assert self.routers[0].reload()

    def disturb(self):
        changes = [
            self.roll_worker,
            self.roll_router,
            self.crash_worker,
            self.crash_redis,
            self.crash_router,
            self.reload_router,
        ]
        for turn, change in ((t, c) for t in itertools.count() for c in changes):
            time.sleep(CRASH_WINDOW_SECONDS)
            if not self.running:
                return
            change(turn)
            self.counts[change.__name__] += 1
            self.footprints.append(self.routers[0].resident_bytes())

    # ---- Clients ----

    async def call(self, connection, body, seen):
        """Whether the connection may be used again. `seen` gets the worker once a reply begins."""
        reader, writer = connection
        writer.write(b"POST %s HTTP/1.1\r\nhost: a\r\n" % CHAT.encode())
        writer.write(b"content-length: %d\r\n\r\n%s" % (len(body), body))
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        seen.append(head.split(b"x-warmpath-worker: ")[1][:8].decode())
        if b"chunked" in head:
            assert b"[DONE]" in await reader.readuntil(b"\r\n0\r\n\r\n")
        else:
            length = int(head.split(b"content-length: ")[1].split()[0])
            assert b'"usage"' in await reader.readexactly(length)
        return b"connection: close" not in head

    def judge(self, failure, router, seen):
        def crashed(who):
            return time.monotonic() - self.crashed_at.get(who, 0) < CRASH_WINDOW_SECONDS

        visible = isinstance(failure, OSError | asyncio.IncompleteReadError)
        if visible and (crashed(router) or any(map(crashed, seen))):
            self.counts["lost to a crash, visibly"] += 1
        else:
            self.faults.append(repr(failure)[:300])

    async def client(self, seed):
        rng, router, connection = random.Random(seed), None, None
        systems = [prose(random.Random(i), 300) for i in range(5)]
        while self.running:
            system, texts = rng.choice(systems), []
            for turn in range(4):
                if connection is None or router not in self.routers or rng.random() < 0.01:
                    if connection:
                        connection[1].close()
                    router, connection = rng.choice(self.routers), None
                texts += [f"{rng.random()} " * 5, "ok"]
                body = chat(*texts[:-1], system=system, max_tokens=3, stream=turn % 2 == 0)
                self.counts["sent"] += 1
                seen, reusable = [], False
                try:
                    async with asyncio.timeout(30):
                        connection = connection or await asyncio.open_connection(
                            "127.0.0.1", router.port
                        )
                        reusable = await self.call(connection, json.dumps(body).encode(), seen)
                except Exception as failure:
                    self.judge(failure, router, seen)
                if connection and not reusable:
                    connection[1].close()
                    connection = None
        if connection:
            connection[1].close()

    async def play(self):
        await asyncio.gather(asyncio.to_thread(self.disturb), *map(self.client, range(CLIENTS)))

    def run(self):
        # libuv opens a spare descriptor for the first client, whose pooled connection ages out.
        self.routers[0].post(chat("hi", max_tokens=1))
        time.sleep(5)
        first, began = self.routers[0], time.monotonic()
        descriptors = first.descriptors()
        asyncio.run(self.play())
        print(f"{dict(self.counts)} in {time.monotonic() - began:.0f} s")
        assert not self.faults, f"{len(self.faults)} lost otherwise: {self.faults[:5]}"
        assert self.counts["sent"] >= self.wanted, "it ran out of time"

        gauges = ["connections", "buffered_bytes", "held_requests", "upstream_in_flight"]
        for router in self.routers:
            wait_until(lambda r=router: not any(map(r.metric, gauges)), "every gauge to be 0")
            wait_until(lambda r=router: not r.total("in_flight_elsewhere"), "shared load to end")
        wait_until(lambda: first.descriptors() <= descriptors, "the descriptors to return")
        middle, end = self.footprints[len(self.footprints) // 2], first.resident_bytes()
        print(f"resident: {middle / MIB:.1f} MiB half way, {end / MIB:.1f} MiB at the end")
        assert end - middle < 2 * MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=1800, help="it gives up after this long")
    arguments = parser.parse_args()
    soak = Soak(arguments.requests, arguments.seconds)
    try:
        soak.run()
    finally:
        with contextlib.ExitStack() as servers:
            for server in [soak.redis, *soak.workers, *soak.routers]:
                servers.callback(server.stop)


if __name__ == "__main__":
    main()
