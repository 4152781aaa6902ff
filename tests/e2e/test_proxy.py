"""What passes through the router, and what it answers itself."""

import json
import threading

import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import free_port, wait_until
from tests.support.router import CHAT, PATHS, Router, chat, read_until
from tests.support.standin import DONE, Standin, event, token, usage

ODD_BODY = rb"""{ "zeta": 1.0, "model": "m", "seed": 12345678901234567890123,
  "messages": [{"role": "narrator", "mood": {"a": null},
                "content": [{"type": "hologram", "depth": 1E2},
                            {"type": "text", "text": "\u0068i"}]}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters":
            {"properties": {"zebra": {}, "apple": {}}}}}] }
"""


@pytest.mark.parametrize("status", [200, 400, 422])
def test_both_sides_get_the_others_bytes(start, status):
    answer = b'{ "detail" : "as the engine spelt it", "n": 1.0 }'
    worker = start(Standin(lambda call: call.reply(answer, status, {"x-engine": "7"})))
    other_model = start(Standin(models=["other"]))
    router = start(Router(other_model, worker))
    for path in PATHS:
        reply = router.post(ODD_BODY, path)
        assert (reply.status, reply.body, reply.headers["x-engine"]) == (status, answer, "7")
        assert (worker.calls[-1].target, worker.calls[-1].body) == (path, ODD_BODY)
    assert len(worker.calls) == len(PATHS)
    assert router.metric("unreadable_bodies_total") == 0


def test_headers_are_written_afresh(start):
    worker = start(Standin(lambda call: call.reply({}, headers={"x-warmpath-worker": "forged"})))
    router = start(Router(worker))
    sent = {
        "Authorization": "Bearer k",
        "anthropic-version": "2023-06-01",
        "X-Request-Id": "mine",
        "X-Warmpath-Anything": "1",
        "Connection": "keep-alive, X-Hop",
        "X-Hop": "1",
        "Accept-Encoding": "gzip",
    }
    reply = router.post(b"{}", headers=sent)
    assert worker.calls[0].headers == {
        "host": f"127.0.0.1:{worker.port}",
        "authorization": "Bearer k",
        "anthropic-version": "2023-06-01",
        "x-request-id": "mine",
        "content-length": "2",
    }
    assert reply.headers["x-request-id"] == "mine"
    assert reply.headers.get_all("x-warmpath-worker") == [router.worker(worker)["id"]]

    made = [router.post(b"{}").headers["x-request-id"] for _ in range(2)]
    assert made == [call.headers["x-request-id"] for call in worker.calls[1:]]
    assert made[0] != made[1]


def test_connections_are_kept_alive_on_both_sides(start):
    worker = start(Standin())
    router = start(Router(worker))
    with router.connect() as connection:
        ports = set()
        for i in range(6):
            connection.request("POST", CHAT, json.dumps(chat("hi", stream=i % 2 == 0)))
            ports.add(connection.sock.getsockname())
            assert connection.getresponse().read()
    assert len(ports) == 1
    assert len({id(call.connection) for call in worker.calls}) == 1


def test_pipelined_old_and_upgrading_clients_are_served(start):
    worker = start(Standin(lambda call: call.reply(call.body)))
    router = start(Router(worker))

    def request(body, version="1.1", more=""):
        return f"POST {CHAT} HTTP/{version}\r\nhost: a\r\n{more}content-length: 3\r\n\r\n{body}"

    with router.socket() as client:
        upgrade = "connection: upgrade\r\nupgrade: h2c\r\n"
        client.sendall(
            (request("[1]", more=upgrade) + request("[2]") + request("[3]", "1.0")).encode()
        )
        replies = read_until(client).split(b"HTTP/1.1 200")[1:]
    assert [reply[-3:] for reply in replies] == [b"[1]", b"[2]", b"[3]"]


def test_each_event_is_relayed_before_the_next_exists(start):
    events = [token(str(i)) for i in range(5)]
    ending = event({"choices": [], "usage": usage(90, 64)}) + DONE
    received = threading.Semaphore(0)

    def answer(call):
        call.begin()
        for one in events:
            call.write(one)
            assert received.acquire(timeout=10)
        for byte in b"".join(b"1\r\n%c\r\n" % byte for byte in ending) + b"0\r\n\r\n":
            call.connection.sendall(bytes([byte]))

    router = start(Router(start(Standin(answer))))
    with router.connect() as connection:
        connection.request("POST", CHAT, json.dumps(chat("hi", stream=True)))
        reply = connection.getresponse()
        for one in events:
            assert reply.read(len(one)) == one
            received.release()
        assert reply.read() == ending
    assert (router.total("prompt_tokens"), router.total("cached_tokens")) == (90, 64)
    assert router.metric("first_token_seconds_count") == 1


def test_models_are_merged_and_decide_the_worker(start):
    a, b = start(Standin(models=["base", "org/x"])), start(Standin(models=["base", "y"]))
    router = start(Router(a, b, health_interval="50ms"))
    client = router.openai()
    assert sorted(model.id for model in client.models.list()) == ["base", "org/x", "y"]
    assert client.models.retrieve("org/x").id == "org/x"
    assert b"/w" not in router.call("GET", "/v1/models").body

    for i in range(8):
        assert router.post(chat(f"q{i}", model="y")).worker == router.worker(b)["id"]
    assert not a.calls

    b.models = ["base", "adapter"]
    wait_until(lambda: router.post(chat("q", model="adapter")).status == 200, "the adapter")
    assert router.post(chat("q", model="base:adapter")).status == 200
    assert not a.calls
    with pytest.raises(openai.NotFoundError, match="no worker serves the model 'y'"):
        client.chat.completions.create(**chat("q", model="y"))


@pytest.mark.parametrize(
    "path",
    ["/metrics", "/reset_prefix_cache", "/v1/load_lora_adapter", "/v1/completions/../../sleep"],
)
def test_control_paths_are_not_proxied(start, path):
    worker = start(Standin())
    router = start(Router(worker))
    for method in ("GET", "POST"):
        reply = router.call(method, path)
        assert (reply.status, reply.json["error"]["code"]) == (404, "not_found")
        assert reply.headers["x-request-id"]
    assert not worker.calls


def test_own_errors_take_the_form_of_the_callers_api(start):
    router = start(Router(f"127.0.0.1:{free_port()}"))
    with pytest.raises(openai.InternalServerError) as raised:
        router.openai().chat.completions.create(**chat("hi"))
    assert (raised.value.status_code, raised.value.code) == (503, "no_worker")

    client = anthropic.Anthropic(base_url=router.url, api_key="none", max_retries=0)
    with pytest.raises(anthropic.APIStatusError) as raised:
        client.messages.create(**chat("hi"), max_tokens=1)
    assert raised.value.body == {
        "type": "error",
        "error": {"type": "api_error", "message": "no worker is up"},
    }
    assert router.call("GET", CHAT).status == 405
    assert "connection refused" in router.state()["workers"][0]["problem"]


def test_the_admin_port_speaks_prometheus_and_json(start):
    worker = start(Standin(lambda call: call.reply({"usage": usage(100, 40)})))
    worker.metrics = (
        'vllm:num_requests_waiting{engine="0"} 3.0\n'
        'vllm:cache_config_info{mamba_block_size="None",block_size="16",num_gpu_blocks="100"} 1.0\n'
    )
    router = start(Router(worker))
    router.post(chat("hi"))
    wait_until(lambda: "warmpath_requests_total{" in router.page("/metrics"), "its count")
    assert router.page("/healthz") == "ok\n"
    samples = {
        sample.name: sample
        for family in text_string_to_metric_families(router.page("/metrics"))
        for sample in family.samples
    }
    assert all(name.startswith("warmpath_") for name in samples)
    assert samples["warmpath_requests_total"].labels == {"api": "chat", "code": "200"}
    assert samples["warmpath_cached_tokens_total"].value == 40
    entry = router.worker(worker)
    assert (entry["state"], entry["waiting"], entry["running"]) == ("up", 3, None)
    assert entry["kv_capacity_tokens"] == 1600
