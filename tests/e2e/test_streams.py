"""Streams that are slow, unread or broken."""

import select
import threading
import time

import anthropic
import httpx2
import openai
import pytest

from tests.support.programs import wait_until
from tests.support.router import Router, chat, encode, read_until
from tests.support.standin import DONE, Standin, answer_plainly, event, token

MIB = 1 << 20


def test_a_client_that_stops_reading_costs_little_and_is_dropped(start):
    offered, ended = [0], threading.Event()

    def answer(call):
        if b"flood" not in call.body:
            return answer_plainly(call)
        call.begin()
        try:
            while offered[0] < 200 * MIB:
                call.write(token("x" * 1000) * 64)
                offered[0] += 64_000
        finally:
            ended.set()

    router = start(Router(start(Standin(answer)), variant="release", stall_timeout="1s"))
    router.post(chat("warm up", stream=True))
    before = router.resident_bytes()
    start(router.send(chat("flood", stream=True)))
    wait_until(lambda: offered[0] > MIB, "the flood")
    time.sleep(0.3)
    assert router.post(chat("other", stream=True)).body == token() + DONE
    assert router.resident_bytes() - before < 2 * MIB

    assert ended.wait(15)
    assert offered[0] < 50 * MIB
    router.settle()
    assert router.total("faults") == 0


def test_a_slow_reader_gets_every_byte(start):
    events = b"".join(token(f"{i:01000}") for i in range(12_000)) + DONE

    def answer(call):
        call.begin()
        call.write(events)
        call.end()

    router = start(Router(start(Standin(answer)), gap_timeout="1s"))
    with router.connect() as connection:
        connection.request("POST", "/v1/completions", b'{"stream": true}')
        reply = connection.getresponse()
        time.sleep(1.5)
        assert reply.read() == events


def test_a_worker_that_tires_of_a_stalled_client_is_not_blamed(start):
    gave_up = threading.Event()

    def answer(call):
        call.begin()
        call.connection.settimeout(1)
        try:
            for _ in range(3000):
                call.write(token("x" * 1000) * 64)
        finally:
            gave_up.set()

    router = start(Router(start(Standin(answer))))
    client = start(router.send(chat("flood", stream=True)))
    assert gave_up.wait(30)
    assert not client.makefile("rb").read().endswith(b"\r\n0\r\n\r\n")
    assert "broke off" in router.output()
    assert router.total("faults") == 0


def test_a_worker_that_goes_silent_after_a_stalled_client_is_blamed(start):
    held_up = threading.Event()

    def answer(call):
        call.begin()
        try:
            while select.select([], [call.connection], [], 0.5)[1]:
                call.write(token("x" * 4000))
        finally:
            held_up.set()
        call.hang(60)

    router = start(Router(start(Standin(answer)), gap_timeout="1s"))
    client = start(router.send(chat("flood", stream=True)))
    assert held_up.wait(30)
    assert not client.makefile("rb").read().endswith(b"\r\n0\r\n\r\n")
    assert "broke off" in router.output()
    assert router.total("faults") == 1


FIRST_EVENTS = {
    "chat": token("one"),
    "messages": event(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "one"}},
        "content_block_delta",
    ),
    "responses": event(
        {"type": "response.output_text.delta", "delta": "one"}, "response.output_text.delta"
    ),
}


def open_stream(router, api):
    if api == "chat":
        return router.openai().chat.completions.create(**chat("hi"), stream=True)
    if api == "responses":
        return router.openai().responses.create(model="m", input="hi", stream=True)
    client = anthropic.Anthropic(base_url=router.url, api_key="none", max_retries=0)
    return client.messages.create(**chat("hi"), max_tokens=9, stream=True)


@pytest.mark.parametrize("framed", [True, False])
@pytest.mark.parametrize("api", FIRST_EVENTS)
def test_a_worker_that_dies_makes_the_sdk_raise(start, api, framed):
    remnant = [b""]

    def answer(call):
        if framed:
            call.begin()
            call.write(FIRST_EVENTS[api] + remnant[0])
        else:
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
            call.connection.sendall(head + FIRST_EVENTS[api] + remnant[0])
        call.die()

    workers = [start(Standin(answer)) for _ in range(2)]
    router = start(Router(*workers))
    sdk_errors = (openai.APIError, anthropic.APIError)
    stream = open_stream(router, api)
    assert next(stream)
    with pytest.raises(sdk_errors, match="failed in the middle"):
        next(stream)

    remnant[0] = b'data: {"cut'
    stream = open_stream(router, api)
    assert next(stream)
    with pytest.raises((httpx2.RemoteProtocolError, *sdk_errors)):
        next(stream)
    assert len(workers[0].calls + workers[1].calls) == 2


@pytest.mark.parametrize(
    ("interim", "status"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: <a>\r\n\r\n", 200),
        (b"HTTP/1.1 100 Continue\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n", 502),
        (b"HTTP/1.1 103 Early Hints\r\ncontent-length: 1\r\n\r\nx", 502),
    ],
)
def test_an_interim_reply_is_passed_over_and_may_have_no_body(start, interim, status):
    def answer(call):
        call.connection.sendall(interim + b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    reply = start(Router(start(Standin(answer)))).post(chat("hello"))
    assert reply.status == status
    assert status != 200 or reply.json == {}


def test_no_timer_bounds_a_whole_answer(start):
    def answer(call):
        call.begin()
        time.sleep(1.2)
        for _ in range(15):
            call.write(token())
            time.sleep(0.15)
        call.write(DONE)
        call.end()

    short = {f"{name}_timeout": "800ms" for name in ("connect", "gap", "head", "stall", "reply")}
    router = start(Router(start(Standin(answer)), first_token_timeout="2s", **short))
    assert router.post(chat("hi", stream=True)).body == token() * 15 + DONE


def test_each_kind_of_silence_has_its_timer(start):
    def answer(call):
        if b"gap" in call.body:
            call.begin()
            call.write(token())
        call.hang()

    timers = {f"{name}_timeout": "200ms" for name in ("first_token", "gap", "reply")}
    router = start(Router(start(Standin(answer)), **timers))
    for stream in (True, False):
        reply = router.post(chat("hi", stream=stream))
        assert (reply.status, reply.json["error"]["code"]) == (504, "worker_timeout")
    with router.send(encode(chat("gap", stream=True))) as client:
        wire = read_until(client)
    assert b"worker_failed" in wire
    assert not wire.endswith(b"0\r\n\r\n")
