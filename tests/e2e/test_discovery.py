"""Following a Kubernetes Service, against a scripted API server."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.support.discovery import (
    StartingRouter,
    give_ranks,
    pool,
    source,
    wait_for_pool,
    watching,
)
from tests.support.kube import ApiServer, endpoint_slice, server_tls, status
from tests.support.programs import Process, answers, free_port, program, wait_until
from tests.support.router import CHAT, Redis, Router, chat, encode, read_until
from tests.support.standin import DONE, Standin, answer_plainly, token

PROMPT = chat("a long prompt " * 400)


@pytest.fixture
def api(start, tmp_path):
    return start(ApiServer(tmp_path))


def test_pods_come_and_go_by_the_watch_alone(start, api):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    api.put("other", b, service="another")
    router = watching(start, api)
    assert pool(router) == [a.url]
    api.put("b", b)
    wait_for_pool(router, a, b)
    api.delete("a")
    wait_for_pool(router, b)
    assert router.post(PROMPT).worker == router.worker(b)["id"]
    assert len(api.lists) == len(api.watches) == 1
    assert router.metric('discovery_workers{source="ns/llm"}') == router.metric("discovery_up") == 1
    assert "authorization" not in b.probes[0].headers


def test_a_list_counts_only_once_its_last_page_is_in(start, api):
    workers = [start(Standin()) for _ in range(5)]
    for number, worker in enumerate(workers):
        api.put(f"pod-{number}", worker)
    api.page_size = 2
    router = start(Router(**api.flags(), k8s_resync="100ms"))
    assert pool(router) == sorted(worker.url for worker in workers)

    refused = []
    api.refusal = lambda query: "continue" in query and not refused.append(query) and 410
    wait_until(lambda: len(refused) > 2, "lists that expire half way")
    assert len(pool(router)) == 5
    assert "has left" not in router.output()


def test_a_watch_resumes_from_its_last_bookmark(start, api):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    router = watching(start, api)
    version = api.bookmark()
    api.compact()
    api.tell_watches(None)
    wait_until(lambda: len(api.watches) == 2, "a second watch")
    api.put("b", b)
    wait_for_pool(router, a, b)
    assert api.watches[1]["resourceVersion"] == version
    assert (len(api.lists), router.metric("discovery_failures_total")) == (1, 0)


def expire_by_status(api):
    codes = iter([410])
    api.refusal = lambda query: "watch" in query and next(codes, None)
    api.tell_watches(None)


def expire_by_event(api):
    api.compact()
    api.tell_watches(None)


BREAKS = {
    "it ends": lambda api: api.tell_watches(None),
    "it ends inside an event": lambda api: [api.tell_watches(e) for e in (b'{"type":"AD', None)],
    "410 as a status": expire_by_status,
    "410 as an event": expire_by_event,
    "an error event": lambda api: api.tell_watches({"type": "ERROR", "object": status(500, "")}),
    "garbage": lambda api: api.tell_watches(b"<html>\n"),
}


@pytest.mark.parametrize("how", BREAKS)
def test_changes_that_a_broken_watch_missed_are_found(start, api, how):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    router = watching(start, api)
    api.is_silent = True
    api.delete("a")
    api.put("b", b)
    BREAKS[how](api)
    wait_for_pool(router, b)
    assert len(api.lists) == (1 if how.startswith("it ends") else 2)


def test_a_silent_watch_is_mended_by_the_resync(start, api):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    router = watching(start, api, k8s_resync="300ms")
    api.is_silent = True
    api.delete("a")
    api.put("b", b)
    wait_for_pool(router, b)


@pytest.mark.parametrize("outage", ["refusing", "hanging", "closed"])
def test_an_outage_keeps_the_pool_and_shows_its_age(start, api, outage):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    router = watching(start, api, k8s_resync="100ms", discovery_timeout="300ms")
    wait_for_pool(router, a)
    is_over = threading.Event()
    api.refusal = lambda _: 503 if outage != "hanging" or is_over.wait(30) else None
    if outage == "closed":
        api.close()
    wait_until(lambda: router.metric("discovery_age_seconds") > 0.5, "the pool to age")
    wait_until(lambda: not router.metric("discovery_up"), "the outage to show")
    assert "API server" in source(router)["problem"]
    assert router.post(PROMPT).worker == router.worker(a)["id"]
    assert answers(f"{router.admin}/readyz")
    if outage == "closed":
        return

    api.delete("a")
    api.put("b", b)
    api.refusal = None
    is_over.set()
    wait_for_pool(router, b)
    wait_until(lambda: source(router)["up"] and source(router)["age_seconds"] < 0.5, "recovery")


def test_the_token_and_the_authority_may_rotate(start, api):
    a = start(Standin())
    router = watching(start, api, k8s_resync="100ms")
    api.token = "second"
    wait_until(lambda: "401" in (source(router)["problem"] or ""), "the old token to be refused")
    api.put("a", a)
    api.tls = server_tls(api.folder, "IP:127.0.0.1")
    api.rotate_token("second")
    wait_for_pool(router, a)
    api.delete("a")
    api.tell_watches(b"garbage\n")
    wait_for_pool(router)
    assert "second" not in router.output()


def test_an_unknown_server_is_not_given_the_token(start, api, tmp_path):
    api.tls = server_tls(tmp_path / "other", "IP:127.0.0.1")
    router = start(StartingRouter(**api.flags()))
    wait_until(lambda: "certificate" in source(router)["problem"], "distrust")
    assert not api.lists


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_a_403_names_the_missing_rule(start, api, verb):
    api.refusal = lambda query: ("watch" in query) == (verb == "watch") and 403
    router = start(StartingRouter(**api.flags()))
    rule = "ns with apiGroups [discovery.k8s.io], resources [endpointslices], verbs [list, watch]"
    wait_until(lambda: rule in (source(router)["problem"] or ""), "the advice")
    assert rule in router.output()
    assert not source(router)["up"]


def test_a_wrong_name_or_port_is_pointed_out(start, api):
    router = watching(start, api, k8s_service="ns/llm:grpc")
    assert "kubectl -n ns get service llm" in source(router)["problem"]
    api.put("a", start(Standin()))
    wait_until(lambda: "no TCP port 'grpc'" in source(router)["problem"], "the advice")


def test_readiness_waits_for_the_first_list_and_its_probes(start, api):
    a, began = start(Standin()), time.monotonic()
    api.put("a", a)
    api.refusal = lambda _: time.monotonic() < began + 1 and 503
    router = start(Router(**api.flags(), k8s_resync="200ms", health_timeout="900ms"))
    assert pool(router) == [a.url]


def test_a_router_that_no_source_has_answered_cannot_replace_one_that_serves(start, api):
    a, listed = start(Standin()), start(Standin())
    api.put("a", a)
    api.refusal = lambda _: 403
    flags = {**api.flags(), "k8s_resync": "100ms", "discovery_timeout": "200ms"}
    blind = start(StartingRouter(**flags))
    assert start(Router(listed, **flags)).post(PROMPT).status == 200
    wait_until(lambda: source(blind)["age_seconds"] > 1, "the first round to pass")
    assert not answers(f"{blind.admin}/readyz")
    api.refusal = None
    wait_until(lambda: answers(f"{blind.admin}/readyz"), "readiness")
    assert pool(blind) == [a.url]


def test_a_pod_in_two_services_serves_for_both(start, api, tmp_path):
    a, config, flags = start(Standin()), tmp_path / "router.yaml", api.flags()
    del flags["k8s_service"]
    config.write_text("k8s-service: [ns/llm, ns/canary]")
    api.put("a", a)
    api.put("again", a, uid="a", service="canary")
    router = start(Router(**flags, config=config, worker_wait="5s"))
    assert pool(router) == [a.url]
    assert [each["workers"] for each in router.state()["discovery"]["sources"]] == [1, 1]
    assert router.post(chat("hi", model="typo")).status == 404


def test_a_terminating_pod_finishes_its_streams_and_gets_nothing_new(start, api):
    gate = threading.Event()

    def answer_slowly(call):
        call.begin()
        call.write(token("begun"))
        gate.wait(30)
        call.write(DONE)
        call.end()

    a, b = start(Standin(answer_slowly)), start(Standin())
    api.put("a", a)
    router = watching(start, api)
    streams = [start(router.send({**PROMPT, "stream": True})) for _ in range(10)]
    for stream in streams:
        read_until(stream, b"begun")

    api.put("b", b)
    api.put("a", a, terminating=True)
    wait_for_pool(router, b)
    assert {router.post(PROMPT).worker for _ in range(5)} == {router.worker(b)["id"]}
    api.delete("a")
    api.delete("b")
    wait_for_pool(router)
    gate.set()
    for stream in streams:
        read_until(stream, DONE + b"\r\n0\r\n\r\n")
    assert len(a.calls) == 10


def test_a_pod_that_is_not_ready_gets_nothing_and_keeps_its_cache(start, api):
    a, b = start(Standin()), start(Standin())
    api.put("a", a)
    api.put("b", b, ready=False)
    router = watching(start, api)
    home = router.post(PROMPT).worker
    indexed = router.worker(a)["indexed_tokens"]
    assert indexed > 0
    assert not b.probes

    api.put("b", b)
    api.put("a", a, ready=False)
    wait_until(lambda: (pool(router), pool(router, "unready")) == ([b.url], [a.url]), "the swap")
    assert home not in {router.post(chat(f"new {i}")).worker for i in range(8)}
    api.put("a", a)
    wait_for_pool(router, a, b)
    assert router.worker(a)["indexed_tokens"] == indexed


def test_a_new_pod_at_an_old_address_is_cold_on_every_router(start, api):
    a, redis = start(Standin()), start(Redis())
    api.put("a", a, uid="old")
    routers = [watching(start, api, redis=redis.url) for _ in range(2)]
    old = routers[0].post(PROMPT).worker
    wait_until(lambda: routers[1].worker(a)["indexed_tokens"], "the other router to hear")
    assert routers[1].worker(a)["id"] == old

    api.put("a", a, uid="new")
    routers.append(watching(start, api, redis=redis.url))
    for router in routers:
        wait_until(
            lambda r=router: [w["id"] for w in r.state()["workers"]] not in ([], [old]), "it"
        )
        wait_for_pool(router, a)
    assert {(r.worker(a)["id"], r.worker(a)["indexed_tokens"]) for r in routers} == {
        (routers[0].post(PROMPT).worker, 0)
    }


def test_ranks_follow_their_pod(start, api):
    a = give_ranks(start(Standin()), 3)
    api.put("a", a, uid="old")
    router = watching(start, api)
    wait_for_pool(router, a, a, a)
    old = {each["id"] for each in router.state()["workers"]}
    api.put("a", a, uid="old", ready=False)
    wait_until(lambda: pool(router, "unready") == [a.url] * 3, "every rank to be withheld")
    api.put("a", a, uid="new")
    wait_for_pool(router, a, a, a)
    assert not old & {each["id"] for each in router.state()["workers"]}
    api.put("a", a, uid="new", terminating=True)
    wait_for_pool(router)


def test_a_pod_whose_container_restarts_is_cold(start, api):
    a = start(Standin())
    api.put("a", a)
    router = watching(start, api, health_interval="50ms")
    tag = router.post(PROMPT).worker
    a.close()
    api.put("a", a, ready=False)
    wait_until(lambda: "refused" in (router.worker(a)["problem"] or ""), "a refused probe")
    api.put("a", start(Standin(port=a.port)))
    wait_for_pool(router, a)
    assert (router.worker(a)["id"], router.worker(a)["indexed_tokens"]) == (tag, 0)


def test_every_address_may_be_ipv6(start, tmp_path):
    api, redis = start(ApiServer(tmp_path, "::1")), start(Redis("--bind", "::1"))
    pod, listed = (start(Standin(host="::1", models=[name])) for name in ("pod", "listed"))
    api.put("a", pod)
    front, admin = (f"[::1]:{free_port()}" for _ in range(2))
    flags = {**api.flags(), "listen": front, "admin": admin, "worker": listed.url}
    flags["redis"] = f"redis://[::1]:{redis.port}"
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    start(Process(program("warmpath-router"), *words)).wait_for(f"http://{admin}/readyz")
    for model in ("pod", "listed"):
        urlopen(f"http://{front}{CHAT}", encode(chat("hi", model=model)), 10).close()
    assert len(pod.calls) == len(listed.calls) == 1
    with urlopen(f"http://{admin}/workers", timeout=10) as reply:
        assert json.load(reply)["redis"] == "up"


def test_a_dual_stack_pod_is_one_worker(start, tmp_path):
    api, port = start(ApiServer(tmp_path, "::1")), free_port()
    six, four = start(Standin(host="::1", port=port)), start(Standin(port=port))
    api.put("a-v6", six, uid="a")
    in_cluster = {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": str(api.port)}
    flags = {**api.flags(), "k8s_resync": "100ms"}
    del flags["k8s_api"]
    first = start(Router(**flags, env=in_cluster))
    tag = first.post(PROMPT).worker
    assert six.calls[0].headers["host"] == f"[::1]:{port}"

    api.put("a-v4", four, uid="a")
    seen = len(api.lists)
    wait_until(lambda: len(api.lists) > seen + 1, "a resync")
    assert pool(first) == [six.url]
    assert first.worker(six)["indexed_tokens"] > 0
    for family, worker in (("ipv4", four), ("ipv6", six)):
        router = start(Router(**api.flags(), ip_family=family))
        assert pool(router) == [worker.url]
        assert router.post(PROMPT).worker == tag

    api.put("a-v4", four, uid="a", terminating=True)
    wait_for_pool(first)


def test_a_port_that_comes_to_say_https_is_called_over_tls(start, api, tmp_path):
    a = start(Standin(tls=server_tls(tmp_path / "pod", "DNS:llm")))
    item = endpoint_slice("a", a)
    api.apply(item)
    router = start(Router(**api.flags(), tls_verify="false", health_timeout="1s"))
    assert not pool(router)
    api.apply({**item, "ports": [{**item["ports"][0], "appProtocol": "https"}]})
    wait_for_pool(router, a)
    assert router.post(PROMPT).worker == router.worker(a)["id"]


def test_services_and_listed_workers_add_up_and_outlive_a_reload(start, api, tmp_path):
    listed, shared, own = (start(Standin()) for _ in range(3))
    api.put("a", shared)
    api.put("a-again", shared, uid="a", service="more")
    api.put("b", own, service="more")
    config, flags = tmp_path / "router.yaml", api.flags()
    del flags["k8s_service"]
    config.write_text(f"k8s-service: [ns/llm, ns/more]\nworker: {listed.url}")
    router = start(Router(**flags, config=config))
    wait_for_pool(router, listed, shared, own)
    api.delete("a")
    config.write_text("k8s-service: [ns/llm, ns/more]")
    assert router.reload()
    wait_for_pool(router, shared, own)
    assert f"{shared.url} has left" not in router.output()


@pytest.mark.parametrize("variant", ["asan", "tsan"])
def test_rolling_and_resyncing_under_load_loses_and_leaks_nothing(start, api, variant):
    def answer(call):
        if "x-leaves" not in call.headers:
            return answer_plainly(call)
        call.begin()
        call.write(token("begun"))
        call.hang()

    workers = [start(Standin(answer)) for _ in range(2)]
    router = watching(start, api, k8s_resync="50ms", variant=variant)
    # libuv opens a spare for each of the two lanes, and a resync replaces a connection.
    descriptors, is_over = router.descriptors() + 3, threading.Event()
    api.put("pod-0", workers[0])

    def call_until_over(client):
        for count in itertools.count(1):
            leaves = count % 3 == 0
            body = chat(f"q{client} " * 200, stream=count % 2 == 0)
            with router.send(body, headers="x-leaves: 1\r\n" * leaves) as connection:
                assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 200")
            if is_over.wait(0.005):
                return count

    with ThreadPoolExecutor(6) as clients:
        results = [clients.submit(call_until_over, client) for client in range(6)]
        try:
            for turn in range(1, 13):
                # Every third turn passes through an empty pool.
                api.put(f"pod-{turn - 1}", workers[(turn - 1) % 2], terminating=True)
                if turn % 3 == 0:
                    wait_until(lambda: router.metric("demand_requests") == 6, "all to wait")
                api.put(f"pod-{turn}", workers[turn % 2])
                api.delete(f"pod-{turn - 1}")
                wait_for_pool(router, workers[turn % 2])
                wait_until(lambda t=turn: router.worker(workers[t % 2])["requests"] > 6, "calls")
                assert 0 <= router.total("in_flight") <= 64
        finally:
            is_over.set()
        sent = sum(result.result() for result in results)

    router.settle()
    wait_until(lambda: router.metric("requests_total") == sent, "every call to be counted")
    assert router.metric("buffered_bytes") == router.metric("demand_requests") == 0
    for worker in workers:
        worker.close()
    wait_until(lambda: router.descriptors() <= descriptors, "connections to close")
