"""What /requests/ID, /cache and /metrics say, one scenario at a time."""

import http.client
import json
import random
import time
import urllib.error

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.test_cancel import fill_until_held, queueing_worker
from tests.support.caching import ANSWER, CachingEngine, account_of, ask
from tests.support.conversations import prose
from tests.support.programs import wait_until
from tests.support.router import Router, chat
from tests.support.standin import Standin, answer_plainly, usage
from tests.support.worker import Worker


def words(seed, size=6000):
    return prose(random.Random(seed), size)


def summary(router, window="5m"):
    return json.loads(router.page(f"/cache?window={window}"))


def status_of(router, path, headers=None):
    connection = http.client.HTTPConnection(router.admin.removeprefix("http://"))
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as reply:
        return reply.status


def test_a_timestamp_on_top_is_named_and_a_new_conversation_is_not_a_change(start):
    router = start(Router(start(Worker(name="m"))))
    system = words(1, 8000)

    def turn(top, *texts, name):
        body = chat(*texts, system=top + system, max_tokens=1, stream=True)
        body["stream_options"] = {"include_usage": True}
        return ask(router, body, headers={"x-request-id": name})

    first = turn("9:59\n", "Hello", name="first")
    assert (first["verdict"], first["delivered_cached_tokens"]) == ("first_seen", 0)
    assert first["worker"] == router.state()["workers"][0]["id"]
    assert first["held_seconds"] == 0 < first["first_token_seconds"]
    other = turn("9:59\n", "Another conversation", name="other")
    assert other["verdict"] == "hit" and "changed_at" not in other
    assert other["hit_rate"] == pytest.approx(
        other["delivered_cached_tokens"] / other["prompt_tokens"]
    )

    changed = turn("10:00\n", "Hello", "Hi", "And then?", name="changed")
    assert (changed["verdict"], changed["changed_at"]) == ("prompt_changed", "messages[0].content")
    assert changed["changed_from"] == "first"
    assert changed["reusable_tokens"] == pytest.approx(first["prompt_tokens"], rel=0.02)
    assert sum(changed["lost_tokens"].values()) == changed["prompt_tokens"]
    [place] = summary(router)["places"]
    assert (place["changed_at"], place["newest_request"]) == ("messages[0].content", "changed")
    assert place["lost_tokens"] == changed["lost_tokens"]["prompt_changed"]


def test_a_bare_prompt_that_changes_at_both_ends(start):
    router = start(Router(start(CachingEngine())))
    rng = random.Random(1)
    middle = ". ".join(prose(rng, 90) for _ in range(90))
    for top, end in [("Run 9\n", " Why?"), ("Run 10\n", " And what came of it all?")]:
        account = ask(router, {"model": "m", "prompt": top + middle + end}, "/v1/completions")
    assert (account["verdict"], account["changed_at"]) == ("prompt_changed", "prompt")


def test_a_shared_header_and_footer_around_new_text_is_no_change(start):
    router = start(Router(start(CachingEngine())))
    for seed in range(3, 12):
        account = ask(router, chat(words(1, 600) + words(seed, 9000) + words(2, 300)))
        assert account["verdict"] == "first_seen"


def test_evicted(start):
    router = start(Router(start(Worker(name="m", kv_cache_tokens=4096))))
    for seed in range(6):
        ask(router, chat(words(seed), max_tokens=1))
    account = ask(router, chat(words(0), "Yes", "Go on", max_tokens=1))
    assert (account["verdict"], account["best_cached_tokens"]) == ("evicted", 0)
    assert account["lost_tokens"]["evicted"] > 1400


def test_routed_away(start):
    router = start(Router(start(CachingEngine()), start(CachingEngine()), policy="round-robin"))
    first = ask(router, chat(words(1)))
    account = ask(router, chat(words(1), ANSWER, "Go on"))
    assert account["verdict"] == "routed_away"
    assert account["best_cached_tokens"] >= first["prompt_tokens"]
    assert account["predicted_cached_tokens"] == account["delivered_cached_tokens"] == 0


@pytest.mark.parametrize("how", ["fails the request", "is seen to be down", "restarts"])
def test_worker_lost(start, how):
    engines = [start(CachingEngine()), start(CachingEngine())]
    for engine in engines:
        engine.metrics += "process_start_time_seconds 1\n"
    router = start(Router(*engines, health_interval="1h" if "fails" in how else "50ms"))
    ask(router, chat(words(1)))
    [home] = [engine for engine in engines if engine.calls]
    if how == "restarts":
        home.cache.clear()
        home.metrics = home.metrics.replace("seconds 1", "seconds 2")
        wait_until(lambda: not router.worker(home)["indexed_tokens"], "the restart")
    else:
        home.close()
    if "down" in how:
        wait_until(lambda: router.worker(home)["state"] == "down", "the failure")
    account = ask(router, chat(words(1), ANSWER, "Go on"))
    assert (account["verdict"], account["attempts"]) == ("worker_lost", 1 + ("fails" in how))


@pytest.mark.parametrize(
    "capacity", ["", 'vllm:cache_config_info{block_size="16",num_gpu_blocks="9999"} 1']
)
def test_turns_that_only_append_but_are_not_delivered_are_no_hits(start, capacity):
    engine = start(Standin(lambda call: call.reply({"usage": usage(len(call.body) // 4, 16)})))
    engine.metrics = capacity
    router = start(Router(engine))
    texts, accounts = [words(1)], []
    for turn in range(12):
        accounts.append(ask(router, chat(*texts)))
        texts += [ANSWER, f"Question {turn}"]
    for account in accounts[1:]:
        assert account["verdict"] == "engine_missed"
        assert account["predicted_cached_tokens"] > 1400
        assert account["delivered_cached_tokens"] == 16
    assert summary(router)["verdicts"]["hit"] == 0
    assert summary(router)["hit_rate"] < 0.02


def test_an_engine_with_room_that_caches_nothing_is_not_said_to_evict(start):
    engine = start(CachingEngine())
    engine.capacity_pages = 0
    router = start(Router(engine))
    for turn in range(4):
        for seed in range(20):
            router.post(chat(words(seed), *[ANSWER, "Go on"] * turn))
    verdicts = summary(router)["verdicts"]
    assert (verdicts["first_seen"], verdicts["engine_missed"]) == (20, 60)


def test_an_engine_that_reports_nothing_is_judged_by_prediction_and_not_rated(start):
    engine = start(CachingEngine())
    engine.reports_usage = False
    router = start(Router(engine))
    bodies = [chat(top, ANSWER, words(1)) for top in ("9:59", "9:59", "10:00")]
    accounts = [ask(router, body) for body in bodies]
    assert [account["verdict"] for account in accounts] == ["first_seen", "hit", "prompt_changed"]
    assert accounts[1]["delivered_cached_tokens"] is accounts[1]["hit_rate"] is None
    assert summary(router)["hit_rate"] is None


def test_time_held_and_clients_that_left(start):
    worker = queueing_worker(start)
    router = start(Router(worker))
    client, sent = fill_until_held(start, router)
    time.sleep(0.05)
    client.close()
    wait_until(lambda: not router.state()["held"], "the hold's end")
    left = json.loads(router.page("/requests"))["requests"][0]
    assert (left["outcome"], left["verdict"], left["worker"]) == ("cancelled", None, None)
    assert left["held_seconds"] >= 0.05

    start(router.send(chat(words(1), stream=True), headers="x-request-id: held\r\n"))
    wait_until(lambda: router.state()["held"], "another hold")
    time.sleep(0.05)
    worker.answer = answer_plainly
    for call in worker.calls[1:sent]:
        answer_plainly(call)
    router.settle()
    held = account_of(router, "held")
    assert 0.05 <= held["held_seconds"] <= held["first_token_seconds"]


@pytest.fixture
def tenants(start, tmp_path):
    """A router with two tenants and prices, in front of an engine that says what it is told to."""
    (tmp_path / "keys").write_text('k1 acme\nk2 z"e\\ta\n')
    (tmp_path / "prices").write_text(
        "m: {input: 3, output: 15, read: 0.3, write-5m: 3.75, write-1h: 6}"
    )
    engine = Standin(lambda call: call.reply({"usage": call.json.get("say")}), models=["m", "free"])
    flags = {"api_keys": tmp_path / "keys", "prices": tmp_path / "prices"}
    return start(Router(start(engine), tenant_isolation="best-effort", **flags))


def test_one_tenants_prompts_never_explain_anothers(tenants):
    def verdict(key, top, **options):
        body = chat("Hello", system=top + words(1), say=usage(1500, 0), **options)
        return ask(tenants, body, headers={"x-api-key": key})["verdict"]

    assert verdict("k1", "1") == verdict("k2", "1") == "first_seen"
    assert verdict("k1", "2", cache_salt="a user") == "first_seen"
    assert verdict("k1", "3") == "prompt_changed"


def test_rates_and_bills_by_model_tenant_and_worker(tenants):
    def say(key, model="m", fresh=0, read=0, brief=0, lasting=0, output=0):
        told = {"input_tokens": fresh, "cache_read_input_tokens": read, "output_tokens": output}
        told["cache_creation_input_tokens"] = brief + lasting
        told["cache_creation"] = {"ephemeral_1h_input_tokens": lasting}
        body = chat("Hello", model=model, say=told)
        return ask(tenants, body, "/v1/messages", {"x-api-key": key})

    assert say("k1", brief=10**6)["written_tokens"] == 10**6
    for _ in range(10):
        say("k1", read=10**6)
    assert say("k2", fresh=100, read=600, brief=100, lasting=200, output=10)["hit_rate"] == 0.6
    say("k2", model="any prefix:free", fresh=1000)

    for window in ("1m", "1h", "all"):
        cache = summary(tenants, window)
        acme, zeta = cache["tenants"]["acme"], cache["tenants"]['z"e\\ta']
        assert acme["hit_rate"] == pytest.approx(10 / 11)
        assert [acme["cost"][part] for part in ("total", "without_cache", "saved", "write")] == (
            pytest.approx([6.75, 33, 26.25, 3.75])
        )
        assert zeta["hit_rate"] == 0.3
        assert zeta["cost"]["write"] == pytest.approx((100 * 3.75 + 200 * 6) / 10**6)
        assert cache["models"].keys() == {"m", "free"} and cache["models"]["free"]["cost"] is None
        [worker] = cache["workers"].values()
        assert worker["tokens"] == cache["tokens"] and worker["requests"] == 13
        uncached = sum(cache["tokens"][kind] for kind in ("input", "write_5m", "write_1h"))
        assert sum(cache["lost_tokens"].values()) == uncached

    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(tenants.page("/metrics"))
        for sample in family.samples
    }
    assert samples["warmpath_tokens_total", "m", 'z"e\\ta', "write_1h"] == 200
    assert samples["warmpath_cost_without_cache_total", "m", "acme"] == 33


def test_ids_and_the_limit_on_what_is_remembered(start):
    engine = start(CachingEngine())
    router = start(Router(engine, recent_requests=4))
    for name in ["a/b?c=%d #", "x" * 500, "x" * 499 + "y"]:
        reply = router.post(chat(words(name, len(name))), headers={"x-request-id": name})
        account = account_of(router, name)
        assert account["prompt_tokens"] == reply.json["usage"]["prompt_tokens"]
        assert account["id"] == name[:64]
    router.post(chat("Hello"), headers={"x-request-id": b"caf\xe9"})
    assert json.loads(router.page("/requests/caf%E9"))["id"] == "caf?"

    for size in (100, 2000):
        again = ask(router, chat(words(size, size)), headers={"x-request-id": "again"})
    assert again["prompt_tokens"] > 300
    assert len(json.loads(router.page("/requests"))["requests"]) == 4
    assert json.loads(router.page("/requests?verdict=evicted"))["requests"] == []
    with pytest.raises(urllib.error.HTTPError, match="404"):
        account_of(router, "x" * 500)
    for path in ["/requests?verdict=miss", "/cache?window=2h", "/cache?window=5"]:
        assert status_of(router, path) == 400


def test_who_may_read(start, tmp_path):
    paths = ["/", "/cache", "/requests", "/workers"]
    local = start(Router(start(Standin())))
    for host, status in [
        ("localhost:9090", 200),
        ("[::1]:9090", 200),
        ("127.0.0.1", 200),
        ("rebound.example:9090", 403),
        ("127.0.0.1.rebound.example", 403),
    ]:
        assert {status_of(local, path, {"host": host}) for path in paths} == {status}
    assert status_of(local, "/metrics", {"host": "router.example"}) == 200

    (tmp_path / "token").write_text("secret\n")
    guarded = start(Router(start(Standin()), admin_token_file=tmp_path / "token"))
    headers = {"host": "router.example", "authorization": "Bearer secret"}
    assert {status_of(guarded, path, headers) for path in paths} == {200}
    assert {status_of(guarded, path) for path in [*paths, "/requests/a"]} == {401}
