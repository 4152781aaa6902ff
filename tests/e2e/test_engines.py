"""Stock engines: their ranks, adapters, stored responses and counts of cached tokens."""

import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.conversations import Conversation, play
from tests.support.models import REAL_MODEL
from tests.support.predictions import measure_accuracy
from tests.support.programs import wait_until
from tests.support.router import Redis, Router, chat, read_until
from tests.support.standin import DONE, Standin, answer_plainly, event, token, usage
from tests.support.stock import RANK_HEADER, LlamaCpp, Sglang, Vllm, warmpath
from tests.support.worker import Worker

RESPONSES = "/v1/responses"


def column(router, name):
    return [entry[name] for entry in router.state()["workers"]]


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_each_conversation_keeps_a_rank_and_load_is_per_rank(start, kind):
    engine = start(kind(ranks=4))
    router = start(Router(engine))
    assert column(router, "rank") == [0, 1, 2, 3]
    rank_of = dict(zip(column(router, "id"), "0123", strict=True))

    conversations = [Conversation(seed, question_bytes=2000) for seed in range(16)]
    play(conversations, [router], turns=3)
    assert all(conversation.returns == 2 for conversation in conversations)
    served = [rank_of[one.workers[turn]] for turn in range(3) for one in conversations]
    assert engine.ranks_called() == served
    assert set(served) == set("0123")

    # A client cannot name another rank, and rank 0 is no default for the rest's load.
    engine.answer = lambda call: call.hang()
    engine.set_queues([5, 0, 2, 0])
    first = next(one for one in conversations if rank_of[one.workers[0]] == "0")
    start(router.send(chat(*first.texts, "more"), headers=f"{RANK_HEADER}: 3\r\n"))
    wait_until(lambda: column(router, "waiting") == [5, 0, 2, 0], "each rank's queue")
    wait_until(lambda: len(engine.calls) == 49, "the call")
    assert engine.ranks_called()[-1] == "0"
    assert column(router, "in_flight") == [1, 0, 0, 0]
    assert column(router, "kv_capacity_tokens") == [16_000] * 4


def test_ranks_share_one_probe_and_one_health(start):
    engine, other = start(Vllm(ranks=4)), start(Vllm())
    router = start(Router(engine, other, health_interval="50ms"))

    def probes(worker, path):
        return sum(call.target == path for call in worker.probes)

    wait_until(lambda: probes(other, "/health") >= 8, "probes")
    for path in ("/health", "/metrics"):
        assert probes(engine, path) < 2 * probes(other, path)

    engine.pages["/health"] = lambda call: call.reply({}, 503)
    wait_until(lambda: sorted(column(router, "state")) == ["down"] * 4 + ["up"], "all four to fail")
    play([Conversation(seed) for seed in range(8)], [router])
    assert (engine.calls, set(other.ranks_called())) == ([], {None})


def test_a_call_that_one_rank_fails_goes_to_another_engine_and_all_are_ejected(start):
    broken = start(Vllm(ranks=4, answer=lambda call: call.reply({}, 500)))
    sound = start(Vllm(ranks=2))
    router = start(Router(broken, sound, threads=1))
    play([Conversation(seed) for seed in range(20)], [router])
    assert len(broken.calls) == 5
    assert sorted(column(router, "state")) == ["ejected"] * 4 + ["up"] * 2
    assert set(sound.ranks_called()) == {"0", "1"}


def test_ranks_follow_their_engine_through_a_resize_and_out_of_the_fleet(start, tmp_path):
    engine, successor, gate = start(Vllm(ranks=4)), start(Standin()), threading.Event()
    config = tmp_path / "router.yaml"
    config.write_text(f"worker: [{engine.url}]")
    router = start(Router(config=config, policy="round-robin", health_interval="50ms"))

    def slowly(call):
        call.begin()
        call.write(token())
        gate.wait(20)
        call.write(DONE)
        call.end()

    engine.answer = slowly
    streams = [start(router.send(chat(f"q{i}", stream=True))) for i in range(4)]
    for stream in streams:
        read_until(stream, b"data:")
    assert sorted(engine.ranks_called()) == list("0123")

    # A server's labels count through the whole deployment, and its header from 0.
    engine.set_queues([0, 7], first_label=4)
    wait_until(lambda: column(router, "waiting") == [0, 7], "two ranks")
    scrapes = len(engine.probes)
    engine.pages["/metrics"] = lambda call: call.reply({}, 500)
    wait_until(lambda: len(engine.probes) > scrapes + 6, "scrapes that fail")
    assert (column(router, "rank"), column(router, "waiting")) == ([0, 1], [None, None])

    config.write_text(f"worker: [{successor.url}]")
    assert router.reload()
    wait_until(lambda: column(router, "url") == [successor.url], "the engine to leave")
    gate.set()
    for stream in streams:
        read_until(stream, b"[DONE]")


@pytest.mark.parametrize(("kind", "version"), [(Vllm, "0.11.0"), (Sglang, "0.5.9")])
def test_ranks_that_cannot_be_named_are_one_cache(start, kind, version):
    engine = start(kind(ranks=2, version=version))
    engine.set_queues([1, 2])
    router = start(Router(engine))
    assert router.post(chat("hi")).status == 200
    wait_until(lambda: column(router, "waiting") == [3], "the sum of the queues")
    assert (column(router, "kv_capacity_tokens"), engine.ranks_called()) == ([32_000], [None])


def test_an_adapter_is_listed_and_routed_while_one_engine_has_it(start):
    a, b = start(Vllm(ranks=2)), start(Vllm(ranks=2))
    router = start(Router(a, b, health_interval="50ms"))

    def listed_after_a_refresh():
        seen = len(b.probes)
        # The second shows that the first has been read.
        wait_until(lambda: sum(p.target == "/v1/models" for p in b.probes[seen:]) >= 2, "a refresh")
        return [model["id"] for model in router.call("GET", "/v1/models").json["data"]]

    b.models = ["m", "adapter"]
    assert listed_after_a_refresh() == ["m", "adapter"]
    for i in range(12):
        assert router.post(chat(f"question {i}", model="adapter")).status == 200
    assert (a.calls, set(b.ranks_called())) == ([], {"0", "1"})

    b.models = ["m"]
    assert listed_after_a_refresh() == ["m"]
    refused = router.post(chat("hi", model="adapter"))
    assert (refused.status, refused.json["error"]["code"]) == (404, "model_not_found")


def test_a_models_listing_follows_a_rollout(start, tmp_path):
    old, new = (start(Vllm(listing={"max_model_len": length})) for length in (4096, 8192))
    config = tmp_path / "router.yaml"
    config.write_text(f"worker: [{old.url}]")
    router = start(Router(config=config))
    config.write_text(f"worker: [{new.url}]")
    assert router.reload()
    wait_until(lambda: column(router, "url") == [new.url], "the old one to leave")
    assert router.call("GET", "/v1/models").json["data"][0]["max_model_len"] == 8192


def test_a_scrape_that_fails_does_not_show_that_metrics_are_off(start):
    engine = start(LlamaCpp())
    router = start(Router(engine, health_interval="50ms"))
    wait_until(lambda: router.worker(engine)["waiting"] == 0, "its queue")
    engine.pages["/metrics"] = lambda call: call.die()
    wait_until(lambda: router.worker(engine)["waiting"] is None, "a scrape to fail")
    assert warmpath("doctor", router).returncode == 0

    engine.pages["/metrics"] = lambda call: call.reply({}, 501)
    wait_until(lambda: "with --metrics" in warmpath("doctor", router).stdout, "the advice")


def test_a_chain_of_responses_keeps_its_rank_over_two_routers_however_busy(start, tmp_path):
    numbers = itertools.count()

    def answer(call):
        if b"hang" in call.body:
            call.hang()
        else:
            call.reply({"id": f"resp_{next(numbers)}"})

    engines, redis = [start(Vllm(ranks=2, answer=answer)) for _ in range(2)], start(Redis())
    config = tmp_path / "router.yaml"
    config.write_text(f"worker: [{engines[0].url}, {engines[1].url}]")
    routers = [start(Router(config=config, redis=redis.url)) for _ in range(2)]

    reply = routers[0].post({"model": "m", "input": "begin"}, RESPONSES)
    home = reply.worker
    owner, other = sorted(engines, key=lambda engine: not engine.calls)
    owner.set_queues([50, 50])
    for i in range(4):
        body = {"input": f"{i} hang " * 5000, "previous_response_id": "resp_0", "stream": True}
        start(routers[i % 2].send(body, RESPONSES))
    wait_until(lambda: len(owner.calls) == 5, "the owner to be busy")
    for router in routers:
        wait_until(lambda r=router: r.worker(owner)["waiting"] == 50, "its queue to show")

    for turn in range(1, 5):
        chained = {"model": "m", "input": f"turn {turn}", "previous_response_id": reply.json["id"]}
        reply = routers[turn % 2].post(chained, RESPONSES)
        assert reply.worker == home
    path = f"{RESPONSES}/{reply.json['id']}"
    owner.pages[path] = lambda call: call.reply({})
    assert routers[1].call("GET", path).worker == home
    assert routers[1].call("POST", f"{path}/cancel").worker == home
    assert (len(set(owner.ranks_called())), other.calls) == (1, [])

    config.write_text(f"worker: [{other.url}]")
    assert routers[1].reload()
    wait_until(lambda: set(column(routers[1], "url")) == {other.url}, "the owner to leave")
    lost = routers[1].call("GET", path)
    assert lost.status == 404
    assert "the worker that stored this response has left" in lost.json["error"]["message"]


def test_llama_cpp_gives_its_capacity_and_a_streams_cached_tokens(start):
    def answer(call):
        timings = {"cache_n": 60, "prompt_n": 4, "predicted_n": 1}
        call.begin()
        call.write(token() + event({"choices": [], "timings": timings}) + DONE)
        call.end()

    engine = start(LlamaCpp(answer=answer))
    router = start(Router(engine))
    assert router.post(chat("hi", stream=True)).status == 200
    wait_until(lambda: router.worker(engine)["kv_capacity_tokens"] == 16_000, "its capacity")
    assert (router.total("cached_tokens"), router.total("prompt_tokens")) == (60, 64)


@pytest.mark.parametrize(("kind", "cached_bytes"), [(LlamaCpp, 3600), (Vllm, 5600)])
def test_only_llama_cpp_is_expected_to_overwrite_a_like_conversation(start, kind, cached_bytes):
    router = start(Router(start(kind())))
    first, second = (Conversation(seed, "be brief " * 400, 2000) for seed in range(2))
    play([first, second], [router])
    reply = router.post(chat(*first.texts, "more", system=first.system))
    record = json.loads(router.page(f"/requests/{reply.headers['x-request-id']}"))
    assert record["predicted_cached_tokens"] == pytest.approx(cached_bytes / 4, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "counted"),
    [(Sglang, 300), (partial(Vllm, version="0.11.0"), 300), (Vllm, 100), (Standin, 100)],
)
def test_a_missing_count_is_unknown_unless_the_engine_is_known_to_omit_zero(start, kind, counted):
    bare = {"prompt_tokens": 200, "prompt_tokens_details": None}
    usages = iter([bare, usage(100, 64), bare])
    router = start(Router(start(kind(answer=lambda call: call.reply({"usage": next(usages)})))))
    for _ in range(3):
        assert router.post(chat("hi")).status == 200
    assert (router.total("cached_tokens"), router.total("prompt_tokens")) == (64, counted)


@pytest.mark.parametrize("model", [None, pytest.param(REAL_MODEL, marks=pytest.mark.hub)])
def test_predictions_hold_under_eviction_from_replies_and_metrics_alone(start, model):
    """With a model, the timing device uses its real tokenizer and template."""
    flags = {"device": "timing", "timing_speed": 1000, "eviction": "lru", "variant": "release"}
    workers = [start(Worker(model, name="m", kv_cache_tokens=40_000, **flags)) for _ in range(2)]
    router = start(Router(*workers, kv_events="false", variant="release"))
    accuracy = measure_accuracy(router, calls=800, conversations=70)
    print(accuracy)
    assert accuracy.evicted >= 0.05 * accuracy.calls, accuracy
    assert accuracy.close >= 0.95 * accuracy.calls, accuracy


def test_blocks_known_only_from_events_count_as_indexed(start):
    worker = start(Worker(name="m", timing_speed=1000))
    tokens = worker.post("/v1/chat/completions", chat("word " * 2000, max_tokens=1))[1]["usage"]
    router = start(Router(worker))
    wait_until(lambda: abs(router.total("indexed_tokens") - tokens["prompt_tokens"]) <= 16, "them")


def test_a_call_leaves_a_frozen_worker_for_another(start):
    workers = [start(Worker(name="m", timing_speed=1000)) for _ in range(2)]
    router = start(
        Router(*workers, health_interval="50ms", health_timeout="300ms", kv_events="false")
    )
    conversation = Conversation(1, question_bytes=3000)
    conversation.take_turn(router)
    home = next(w for w in workers if router.worker(w)["id"] == conversation.workers[0])

    home.popen.send_signal(signal.SIGSTOP)
    try:
        conversation.take_turn(router)
    finally:
        home.popen.send_signal(signal.SIGCONT)
    assert (conversation.returns, router.metric("retries_total")) == (0, 1)


@pytest.mark.parametrize(
    "case", ["its metrics answer", "it is the only worker", "it may answer one thing at a time"]
)
def test_a_long_prefill_stays_on_a_worker_that_looks_down(start, case):
    gate = threading.Event()
    kind = Standin if case == "it may answer one thing at a time" else Sglang
    busy = start(kind(answer=lambda call: gate.wait(20) and answer_plainly(call)))
    others = [] if case == "it is the only worker" else [start(kind())]
    router = start(
        Router(busy, *others, health_interval="50ms", health_timeout="200ms", policy="round-robin")
    )
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(router.post, chat(f"q{i}")) for i in range(2)]
        wait_until(lambda: busy.calls, "the call")
        for path in ["/health"] if case == "its metrics answer" else ["/health", "/metrics"]:
            busy.pages[path] = lambda call: call.hang()
        seen = len(busy.probes)
        wait_until(lambda: sum(p.target == "/health" for p in busy.probes[seen:]) > 5, "probes")
        assert router.worker(busy)["state"] == "down"
        gate.set()
        assert [reply.result().status for reply in replies] == [200, 200]
    assert router.metric("retries_total") == 0
