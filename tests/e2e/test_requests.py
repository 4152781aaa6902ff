"""Odd, huge and malformed requests, and the limits on them."""

import contextlib
import gzip
import hashlib
import json
import resource
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import wait_until
from tests.support.router import CHAT, Router, chat, encode, read_until
from tests.support.standin import Standin, usage

MIB = 1 << 20
HEAD = f"POST {CHAT} HTTP/1.1\r\nhost: a\r\n".encode()


def answer_with_digest(call):
    digest, call.body = hashlib.sha256(call.body).hexdigest(), None
    call.reply({"sha256": digest})


def image_body(size):
    def body(url):
        return encode(chat([{"type": "image_url", "image_url": {"url": url}}]))

    return body("A" * (size - len(body(""))))


def upload(router, body, framing):
    with router.socket() as client:
        if framing == "chunked":
            client.sendall(HEAD + b"connection: close\r\ntransfer-encoding: chunked\r\n\r\n")
            for at in range(0, len(body), MIB):
                piece = body[at : at + MIB]
                client.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            client.sendall(b"0\r\n\r\n")
        else:
            expect = b"expect: 100-continue\r\n" if framing == "expect" else b""
            client.sendall(HEAD + expect + b"connection: close\r\n")
            client.sendall(b"content-length: %d\r\n\r\n" % len(body))
            first = read_until(client, b"\r\n\r\n") if expect else b"HTTP/1.1 100"
            if not first.startswith(b"HTTP/1.1 100"):
                return first + read_until(client)
            client.sendall(body)
        return read_until(client)


FRAMINGS = ["length", "chunked", "expect"]


def test_twenty_large_uploads_arrive_intact_within_the_budget(start):
    body = image_body(30 * MIB)
    router = start(Router(start(Standin(answer_with_digest)), variant="release"))
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda i: upload(router, body, FRAMINGS[i % 3]), range(20)))
    assert all(hashlib.sha256(body).hexdigest().encode() in reply for reply in replies)
    assert router.total("indexed_tokens") < 5000
    assert router.metric("buffered_bytes") == 0
    assert router.peak_resident_bytes() < 1024 * MIB


@pytest.mark.parametrize("framing", FRAMINGS)
def test_one_byte_over_the_limit_is_a_413_that_names_it(start, framing):
    worker = start(Standin(answer_with_digest))
    router = start(Router(worker, max_body_mib=2))
    assert upload(router, image_body(2 * MIB), framing).startswith(b"HTTP/1.1 200")
    head, _, body = upload(router, image_body(2 * MIB + 1), framing).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 413")
    assert str(2 * MIB) in json.loads(body)["error"]["message"]
    assert len(worker.calls) == 1


def test_full_buffers_refuse_quickly_and_recover_under_a_memory_cap(start):
    worker = start(Standin(lambda call: call.hang()))
    capped = ["prlimit", f"--data={400 * MIB}"]
    router = start(Router(worker, variant="release", wrapper=capped, max_buffer_mib=100))
    body = image_body(30 * MIB)
    for _ in range(10):
        start(router.socket()).sendall(HEAD + b"content-length: %d\r\n\r\n{" % len(body))
    clients = [router.send(body) for _ in range(3)]
    wait_until(lambda: len(worker.calls) == 3, "bodies, which mere heads must not keep out")
    for _ in range(20):
        refused = upload(router, body, "expect")
        assert refused.startswith(b"HTTP/1.1 503")
        assert b"buffer limit of 104857600" in refused
    for client in clients:
        client.close()
    wait_until(lambda: router.metric("buffered_bytes") < MIB, "the bodies to be freed")
    worker.answer = answer_with_digest
    assert router.post(body).status == 200


def test_heads_that_promise_bodies_do_not_use_up_a_memory_cap(start):
    capped = ["prlimit", f"--data={400 * MIB}"]
    router = start(Router(start(Standin()), variant="release", wrapper=capped, max_buffer_mib=100))
    for _ in range(600):
        client = start(router.socket())
        client.sendall(HEAD + b"expect: 100-continue\r\ncontent-length: %d\r\n\r\n" % MIB)
        read_until(client, b"100 Continue")
    assert router.post(image_body(2 * MIB)).status == 200


def test_reading_a_body_of_many_values_counts_against_the_buffers(start, tmp_path):
    (tmp_path / "keys").write_text("sk-acme acme")
    worker, key = start(Standin()), {"x-api-key": "sk-acme"}
    flags = {"variant": "release", "max_buffer_mib": 64}
    plain, isolating = (
        start(Router(worker, **flags, **more)) for more in ({}, {"api_keys": tmp_path / "keys"})
    )

    def token_ids(count):
        return b'{"prompt":[' + b"0," * count + b"0]}"

    for router in (plain, isolating):
        assert router.post(token_ids(4_000_000), "/v1/completions", key).status == 503
        assert router.peak_resident_bytes() < 160 * MIB
        assert router.post(token_ids(400_000), "/v1/completions", key).status == 200
        wait_until(lambda router=router: not router.metric("buffered_bytes"), "its release")
    assert len(worker.calls) == 2


def test_a_body_is_freed_once_it_cannot_be_retried(start):
    def answer(call):
        call.begin()
        call.write(b"data: first\n\n")
        call.hang()

    router = start(Router(start(Standin(answer))))
    read_until(start(router.send(image_body(MIB))), b"first")
    assert (router.metric("buffered_bytes"), router.total("in_flight")) == (0, 1)


def test_any_text_is_forwarded_unchanged(start):
    worker = start(Standin(lambda call: call.reply({"usage": usage(9, 0)})))
    router = start(Router(worker, log_level="debug"))

    def body(text):
        return b'{"model":"m","messages":[{"role":"user","content":"%s"}]}' % text

    readable = [body(b"a" * size + "😀".encode()) for size in range(244, 258)]
    readable += [body(rb"a\u0000b"), body(rb"\ud83d alone")]
    unreadable = [
        body(b"\xff\xfe"),
        gzip.compress(body(b"a")),
        b"[" * 100_000 + b"]" * 100_000,
        b"",
    ]
    for sent in readable + unreadable:
        assert router.post(sent).status == 200
    assert [call.body for call in worker.calls] == readable + unreadable
    assert router.metric("unreadable_bodies_total") == len(unreadable)

    named = router.post(chat("hi", model="\n\0" + "😀" * 500))
    assert (named.status, named.json["error"]["code"]) == (404, "model_not_found")
    assert all(line[:2] == "20" for line in router.output().splitlines())


@pytest.mark.parametrize(
    ("wire", "status"),
    [
        (HEAD + b"content-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (HEAD + b"content-length: 2\r\ncontent-length: 3\r\n\r\n{} ", 400),
        (HEAD + b"a: b\rc: d\r\ncontent-length: 2\r\n\r\n{}", 400),
        (HEAD + b"a: b\r\n c\r\ncontent-length: 2\r\n\r\n{}", 400),
        (f"POST {CHAT} HTTP/1.1\r\ncontent-length: 2\r\n\r\n{{}}".encode(), 400),
        (HEAD + b"a: " + b"b" * 40_000 + b"\r\n\r\n", 431),
        (HEAD + b"content-length: 9\r\n\r\n{}", 408),
    ],
)
def test_bad_framing_is_refused_and_closed(start, wire, status):
    worker = start(Standin())
    router = start(Router(worker, stall_timeout="300ms"))
    with router.socket() as client:
        client.sendall(wire)
        head, _, body = read_until(client).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d" % status)
    assert json.loads(body)["error"]["message"]
    assert not worker.calls


@pytest.mark.parametrize("opening", [HEAD + b"a: ", HEAD + b"content-length: 9999\r\n\r\n"])
def test_a_request_that_trickles_in_runs_out_of_time(start, opening):
    router = start(Router(start(Standin()), head_timeout="300ms", stall_timeout="300ms"))
    with router.socket() as client:
        client.sendall(opening)
        for _ in range(100):
            if select.select([client], [], [], 0.05)[0]:
                break
            client.sendall(b"x")
        else:
            pytest.fail("each byte earned more time")
        assert client.recv(100).startswith(b"HTTP/1.1 408")


def test_millions_of_empty_messages_do_not_flood_the_index(start):
    router = start(Router(start(Standin()), variant="release"))
    assert router.post(b'{"messages":[' + b"0," * 3_000_000 + b"0]}").status == 200
    assert router.total("indexed_tokens") < 200_000
    assert router.resident_bytes() < 150 * MIB


def test_too_many_connections_are_told_so(start):
    router = start(Router(start(Standin()), max_connections=3))
    held = [router.socket() for _ in range(3)]
    wait_until(lambda: router.metric("connections") == 3, "the connections")
    refused = router.post(chat("hi"))
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    assert "limit of 3 connections" in refused.json["error"]["message"]
    for client in held:
        client.close()
    wait_until(lambda: router.post(chat("hi")).status == 200, "room")


def test_running_out_of_descriptors_sheds_load_without_spinning(start):
    worker = start(Standin())
    router = start(Router(worker, variant="release", health_interval="100ms"))
    early = start(router.socket())
    wait_until(lambda: router.metric("connections") == 1, "the connection")
    limit = router.descriptors() + 10
    resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE, (limit, limit))
    flood = [socket.create_connection(("127.0.0.1", router.port)) for _ in range(600)]
    time.sleep(0.2)

    before = router.cpu_seconds()
    early.sendall(HEAD + b"content-length: 2\r\n\r\n{}")
    assert b"run out of connections" in read_until(early, b"}}")
    time.sleep(0.5)
    assert router.cpu_seconds() - before < 0.15
    for client in flood:
        client.close()
    wait_until(lambda: router.descriptors() < limit - 5, "descriptors")
    assert router.post(chat("hi")).status == 200
    assert (router.worker(worker)["state"], router.total("faults")) == ("up", 0)


def test_a_probe_that_finds_no_descriptor_says_nothing_of_its_worker(start):
    worker = start(Standin())
    router = start(Router(worker, variant="release", health_interval="20ms"))
    limits = resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    for connection in worker.connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    time.sleep(0.5)
    probes = len(worker.probes)
    resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: len(worker.probes) > probes + 3, "the probes to resume")
    assert "is down" not in router.output()
