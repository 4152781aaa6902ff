"""Workers found by name. test_dns.py runs these where 127.0.0.1 is the only name server."""

import ipaddress
import socketserver
import struct
import threading

import pytest

from tests.support.discovery import give_ranks, pool, source, wait_for_pool
from tests.support.kube import server_tls
from tests.support.programs import wait_until
from tests.support.router import Redis, Router, chat, read_until
from tests.support.standin import Standin

SERVFAIL, NXDOMAIN = 2, 3
IP_VERSION_OF_TYPE = {1: 4, 28: 6}
PROMPT = chat("a long prompt " * 400)


class NameServer(socketserver.UDPServer):
    """Gives every name `addresses`, or fails with `code`; with a code of None it says nothing."""

    addresses, code, queries = (), 0, 0

    def finish_request(self, request, client):
        query, udp = request
        self.queries += 1
        if (code := self.code) is None:
            return
        question = query[12 : query.index(b"\0", 12) + 5]
        kind = int.from_bytes(question[-4:-2], "big")
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
            for address in map(ipaddress.ip_address, () if code else self.addresses)
            if address.version == IP_VERSION_OF_TYPE[kind]
        ]
        head = query[:2] + struct.pack("!5H", 0x8580 | code, 1, len(records), 0, 0)
        udp.sendto(head + question + b"".join(records), client)


@pytest.fixture
def dns():
    with NameServer(("127.0.0.1", 53), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def engine(start, host, **options):
    return start(Standin(host=host, port=8000, **options))


def resolving(start, url="http://llm.test:8000", **flags):
    return start(Router(worker_dns=url, dns_interval="30ms", health_interval="50ms", **flags))


def test_every_address_is_a_worker_and_their_order_does_not_matter(start, dns):
    a, b, c = (engine(start, f"127.0.0.{i}") for i in (2, 3, 4))
    dns.addresses = ["127.0.0.2", "127.0.0.3"]
    first = resolving(start)
    assert pool(first) == [a.url, b.url]
    dns.addresses = ["127.0.0.4", "127.0.0.3", "127.0.0.3"]
    wait_for_pool(first, b, c)
    assert first.worker(b)["id"] == resolving(start).worker(b)["id"]
    assert first.post(PROMPT).status == 200
    assert [call.headers["host"] for call in b.calls + c.calls] == ["llm.test:8000"]


@pytest.mark.parametrize("code", [SERVFAIL, NXDOMAIN, None])
def test_a_failure_keeps_the_pool(start, dns, code):
    a, b = engine(start, "127.0.0.2"), engine(start, "127.0.0.3")
    dns.addresses = ["127.0.0.2"]
    router = resolving(start)
    dns.code = code
    wait_until(lambda: not source(router)["up"] and source(router)["age_seconds"] > 0.2, "failure")
    assert "cannot resolve llm.test" in source(router)["problem"]
    assert router.post(PROMPT).worker == router.worker(a)["id"]
    dns.addresses, dns.code = ["127.0.0.3"], 0
    wait_for_pool(router, b)
    assert source(router)["up"]


def test_a_name_scales_to_zero_and_what_returns_at_its_address_is_cold(start, dns):
    old, redis = engine(start, "127.0.0.2"), start(Redis())
    dns.addresses = ["127.0.0.2"]
    router = resolving(start, redis=redis.url)
    assert router.post(PROMPT).status == 200
    wait_until(redis.client().keys, "the table")
    dns.code = NXDOMAIN
    old.close()
    wait_for_pool(router)
    wait_until(lambda: not redis.client().keys(), "the table to go")

    client = start(router.send(PROMPT))
    wait_until(lambda: router.metric("demand_requests") == 1, "the call to wait")
    engine(start, "127.0.0.2")
    dns.code = 0
    assert read_until(client, b"\r\n").startswith(b"HTTP/1.1 200")


def test_a_failure_does_not_bring_back_an_address_that_has_gone(start, dns, tmp_path):
    old, config = engine(start, "127.0.0.2"), tmp_path / "router.yaml"
    dns.addresses = ["127.0.0.2"]
    config.write_text("worker-dns: [http://llm.test:8000, http://127.0.0.3:8000]")
    other = engine(start, "127.0.0.3")
    router = start(Router(config=config, dns_interval="30ms", health_interval="50ms"))
    dns.code = NXDOMAIN
    old.close()
    wait_for_pool(router, other)
    dns.code, failures = SERVFAIL, router.metric("discovery_failures_total")
    stranger = engine(start, "127.0.0.2")
    wait_until(lambda: router.metric("discovery_failures_total") > failures + 5, "more lookups")
    assert pool(router) == [other.url] and not stranger.probes


def test_one_family_counts(start, dns):
    four, six = engine(start, "127.0.0.2"), engine(start, "::1")
    dns.addresses = ["::1", "127.0.0.2"]
    router = resolving(start)
    assert (pool(router), pool(resolving(start, ip_family="ipv6"))) == ([four.url], [six.url])
    dns.addresses = ["::1"]
    wait_for_pool(router, six)
    assert router.post(PROMPT).worker == router.worker(six)["id"]


def test_a_certificate_must_be_for_the_name(start, dns, tmp_path):
    a = engine(start, "127.0.0.2", tls=server_tls(tmp_path, "DNS:llm.test"))
    give_ranks(a, 2)
    dns.addresses = ["127.0.0.2"]
    right, wrong = (
        resolving(start, f"https://{name}:8000/v1", ca_file=tmp_path / "ca.crt")
        for name in ("llm.test", "other.test")
    )
    wait_for_pool(right, a, a)
    assert len({right.post(chat(f"q{i} " * 400)).worker for i in range(16)}) == 2
    assert not right.metric("retries_total")
    assert "hostname mismatch" in wrong.worker(a)["problem"]
