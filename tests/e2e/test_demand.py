"""Calls wait for a fleet that scales from zero."""

import time

import pytest

from tests.support.discovery import wait_for_pool, watching
from tests.support.kube import ApiServer
from tests.support.programs import wait_until
from tests.support.router import Router, chat, read_until
from tests.support.standin import Standin


@pytest.fixture
def api(start, tmp_path):
    return start(ApiServer(tmp_path))


def wait_for_demand(router, count):
    wait_until(lambda: router.metric("demand_requests") == count, f"a demand of {count}")


def status_on(client):
    return int(read_until(client, b"\r\n").split()[1])


def test_calls_wait_for_their_own_model(start, api, tmp_path):
    config, flags = tmp_path / "router.yaml", api.flags()
    del flags["k8s_service"]
    config.write_text("k8s-service: [ns/llm, ns/more]")
    router = start(Router(**flags, config=config))
    bodies = [chat("a"), chat("b", stream=True), {"prompt": "no model"}]
    clients = [start(router.send(body)) for body in bodies]
    later, typo = (start(router.send(chat("c", model=name))) for name in ("big", 'ty"po'))
    wait_for_demand(router, 5)
    assert router.metric('demand_model_requests{model="m"}') == 2
    assert router.metric('demand_model_requests{model="ty\\"po"}') == 1
    assert router.state()["discovery"]["demand"] == 5

    small, big = start(Standin()), start(Standin(models=["big"]))
    api.put("small", small)
    assert [status_on(client) for client in clients] == [200] * 3
    assert router.metric("demand_requests") == 2
    api.put("big", big, service="more")
    assert (status_on(later), status_on(typo)) == (200, 404)
    assert router.post(chat("d", model="typo")).status == 404
    assert (router.metric("demand_requests"), router.metric("demand_arrivals_total")) == (0, 5)

    api.delete("big")
    wait_for_pool(router, small)
    again = start(router.send(chat("e", model="big")))
    wait_for_demand(router, 1)
    api.put("big-2", big, service="more")
    assert status_on(again) == 200


def test_the_wait_is_bounded_in_time(start, api):
    router, began = watching(start, api, worker_wait="300ms"), time.monotonic()
    reply = router.post(chat("hi"))
    assert time.monotonic() - began > 0.25
    assert (reply.status, reply.headers["retry-after"]) == (503, "1")
    assert reply.json["error"]["code"] == "no_worker"
    assert (router.metric("demand_requests"), router.metric("demand_timeouts_total")) == (0, 1)
    assert watching(start, api, worker_wait="0s").post(chat("hi")).status == 503


def test_the_wait_is_bounded_in_number_and_a_client_that_leaves_is_forgotten(start, api):
    router = watching(start, api, max_held=2)
    stays, leaves = start(router.send(chat("stays"))), router.send(chat("leaves"))
    wait_for_demand(router, 2)
    assert router.post(chat("one too many")).status == 429
    leaves.close()
    wait_for_demand(router, 1)
    worker = start(Standin())
    api.put("a", worker)
    assert status_on(stays) == 200
    assert [call.json for call in worker.calls] == [chat("stays")]


def test_made_up_names_cannot_grow_the_metrics(start, api):
    router = watching(start, api)
    for name in ("x" * 257, "a\0b", "a\nb"):
        assert router.post(chat("hi", model=name)).status == 503
    for number in range(256):
        start(router.send(chat("hi", model=f"m{number}")))
    wait_for_demand(router, 256)
    assert router.post(chat("hi", model="one more")).status == 429


@pytest.mark.parametrize("trouble", ["loading", "dead", "unready"])
def test_a_pod_that_cannot_serve_is_waited_out(start, api, trouble):
    worker = start(Standin())
    if trouble == "loading":
        worker.pages["/health"] = lambda call: call.reply({}, 503)
    api.put("a", worker)
    router = watching(start, api)
    if trouble == "dead":
        worker.close()
    elif trouble == "unready":
        api.put("a", worker, ready=False)
        wait_until(lambda: router.worker(worker)["state"] == "unready", "the news")
    client = start(router.send(chat("hi")))
    wait_for_demand(router, 1)
    api.delete("a")
    api.put("b", start(Standin()))
    assert status_on(client) == 200


def test_a_workers_error_is_not_waited_out(start, api):
    api.put("a", start(Standin(lambda call: call.reply({}, 500))))
    router = watching(start, api)
    assert {router.post(chat("hi")).status for _ in range(8)} == {500}


def test_an_empty_file_may_be_filled_later(start, tmp_path):
    config = tmp_path / "router.yaml"
    config.write_text("worker: []")
    router = start(Router(config=config))
    client = start(router.send(chat("hi")))
    wait_for_demand(router, 1)
    config.write_text(f"worker: {start(Standin()).url}")
    assert router.reload()
    assert status_on(client) == 200
