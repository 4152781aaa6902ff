"""The stream that tells routers where their blocks are."""

import json
import random
import subprocess

from tests.support.programs import program
from tests.support.worker import Worker
from tests.worker.serve.wire import DEVICE, HOST, Subscriber

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def text_of(seed, length):
    return random.Random(seed).randbytes(length // 2).hex()


def send(worker, path, body):
    """Returns the usage."""
    status, reply = worker.post(path, {**body, "max_tokens": 1})
    assert status == 200, reply
    return reply["usage"]


def keys_of(path, body):
    command = [program("tests/worker/serve/key_probe"), path]
    return [
        int(key)
        for key in subprocess.check_output(command, input=json.dumps(body).encode()).split()
    ]


def test_a_prompt_is_announced_in_the_routers_keys_before_its_reply_ends(worker):
    subscriber = Subscriber(worker)
    assert (subscriber.blocks, subscriber.last["capacity"]) == ({}, 8192)
    messages = [{"role": "system", "content": "Hi"}, {"role": "user", "content": text_of(1, 600)}]
    tools = [{"type": "function", "function": {"name": "f", "description": "Finds things."}}]
    held = {}
    for path, body in [
        (CHAT, {"model": "test", "messages": messages}),
        (CHAT, {"messages": messages[:1] * 2, "tools": tools, "cache_salt": "s"}),
        (COMPLETIONS, {"prompt": text_of(2, 700)}),
        (COMPLETIONS, {"prompt": [list(range(300)), [7] * 99]}),
    ]:
        send(worker, path, body)
        held |= dict.fromkeys(keys_of(path, body), DEVICE)
        # What has not arrived by now would make a read fail.
        subscriber.connection.sock.setblocking(False)
        subscriber.read_until(lambda held=held: subscriber.blocks == held)
    assert Subscriber(worker).blocks == held


def test_blocks_move_through_the_tiers_and_predict_hits():
    with Worker(kv_cache_tokens=4096, host_cache_mib=512, timing_speed=100) as worker:
        subscriber = Subscriber(worker)
        assert subscriber.last["host_capacity"] == 4096
        bodies = [{"prompt": text_of(seed, 6000)} for seed in range(8)]
        keys = [keys_of(COMPLETIONS, body) for body in bodies]
        tiers, rng = set(), random.Random(1)
        for _ in range(40):
            turn = rng.randrange(len(bodies))
            now = Subscriber(worker).blocks
            subscriber.read_until(lambda now=now: subscriber.blocks == now, quiet_max=10)
            tiers |= {now.get(key) for key in keys[turn]}
            # Both lists are of one prompt, so what is held is a prefix of it.
            share = sum(key in now for key in keys[turn]) / len(keys[turn])
            usage = send(worker, COMPLETIONS, bodies[turn])
            assert abs(usage["prompt_tokens_details"]["cached_tokens"] - share * 1500) <= 2 * 64
        assert tiers == {None, HOST, DEVICE}


def test_the_end_of_a_message_is_tied_to_its_very_page(model):
    """The two messages differ in bytes a token, so proportion alone would miss."""
    system = [{"role": "system", "content": "1234567890" * 15}]
    messages = [*system, {"role": "user", "content": " The quick brown fox" * 12}]
    with Worker(model, kv_cache_tokens=352, eviction="lru") as worker:
        alone = {"messages": system, "add_generation_prompt": False}
        end = worker.post("/tokenize", alone)[1]["count"] - len(["<|im_end|>", "\n"])
        key, seen = keys_of(CHAT, alone)[-1], set()
        send(worker, CHAT, {"messages": messages})
        for pages in range(9, 17):
            send(worker, COMPLETIONS, {"prompt": [pages] * (16 * pages)})
            held = key in Subscriber(worker).blocks
            usage = send(worker, CHAT, {"messages": messages})
            assert held == (usage["prompt_tokens_details"]["cached_tokens"] >= end // 16 * 16)
            seen.add(held)
        assert seen == {True, False}


def test_a_subscriber_that_falls_behind_gets_a_snapshot():
    with Worker(kv_cache_tokens=640000, timing_speed=1e5, eviction="lru") as worker:
        slow = Subscriber(worker, receive_bytes=4096)
        for seed in range(130):
            send(worker, COMPLETIONS, {"prompt": text_of(seed, 500000)})
        fresh = Subscriber(worker)
        assert len(fresh.blocks) > 8192 and fresh.messages > 1
        slow.read_until(lambda: slow.snapshots == 2, quiet_max=50)
        assert slow.blocks == fresh.blocks


def test_heartbeats_and_a_new_identity_after_a_restart():
    with Worker() as worker:
        first = Subscriber(worker)
        first.read()
        assert not first.last["begins"]
    assert first.reply.read() == b""
    with Worker(port=worker.port) as worker:
        assert Subscriber(worker).last["start_id"] != first.last["start_id"]
