"""API keys, and tenants that must not see each other through a cache."""

import hashlib
import hmac
import json
import random
import urllib.error
import urllib.request

import openai
import pytest

from tests.support.conversations import prose
from tests.support.programs import wait_until
from tests.support.router import Redis, Router, chat, read_until
from tests.support.standin import Standin, event
from tests.support.worker import Worker

ACME, ZETA = ({"authorization": f"Bearer sk-{name}"} for name in ("acme", "zeta"))


@pytest.fixture
def keys(tmp_path):
    path = tmp_path / "keys"
    path.write_bytes(
        b"\xef\xbb\xbf# ours\r\n\r\nsk-acme acme\r\n  sk-acme2\tacme  # rotated in\r\nsk-zeta zeta"
    )
    return path


def engine(start, owner="vllm", version="0.36.0", **options):
    worker = start(Standin(**options))
    models = {"data": [{"id": "m", "owned_by": owner}]}
    worker.pages["/v1/models"] = lambda call: call.reply(models)
    page = "/get_server_info" if owner == "sglang" else "/version"
    worker.pages[page] = lambda call: call.reply({"version": version})
    return worker


def test_a_key_is_needed_and_goes_no_further(start, keys, tmp_path):
    (tmp_path / "worker-key").write_text("sk-worker\n")
    worker = engine(start)
    flags = {"worker_key_file": tmp_path / "worker-key", "log_level": "debug"}
    router = start(Router(worker, api_keys=keys, **flags))
    with pytest.raises(openai.AuthenticationError):
        router.openai("sk-acm").models.list()
    refused = router.post(chat("hi"), "/v1/messages")
    assert (refused.status, refused.json["error"]["type"]) == (401, "authentication_error")
    with router.socket() as client:
        client.sendall(b"POST /tokenize HTTP/1.1\r\nhost: a\r\ncontent-length: 9999999\r\n\r\n")
        assert read_until(client).startswith(b"HTTP/1.1 401")
    assert not worker.calls

    for headers in (ACME, {"x-api-key": "sk-zeta"}, {"Authorization": "bearer  sk-acme2"}):
        assert router.post(chat("a private prompt"), headers=headers).status == 200
    for call in worker.calls + worker.probes:
        assert call.headers["authorization"] == "Bearer sk-worker"
        assert "x-api-key" not in call.headers
    shown = router.output() + router.page("/metrics") + router.page("/workers")
    assert "sk-" not in shown
    assert "private" not in shown


def test_keys_are_reloaded_whole_or_not_at_all(start, keys):
    router = start(Router(engine(start), api_keys=keys))
    for bad, why in [("sk-secret\n", "line 1"), ("k a\n\nk b", "lines 1 and 3"), ("#", "no keys")]:
        keys.write_text(bad)
        assert not router.reload()
        assert why in router.output()
        assert router.post(chat("hi"), headers=ACME).status == 200
    assert "sk-secret" not in router.output()

    keys.write_text("sk-zeta zeta\n")
    assert router.reload()
    wait_until(lambda: router.post(chat("hi"), headers=ACME).status == 401, "the key to go")
    assert router.post(chat("hi"), headers=ZETA).status == 200


@pytest.mark.parametrize(
    ("members", "own_salt"),
    [
        ('"model":"m"', ""),
        ("", ""),
        ('"cache_salt":"x"', "x"),
        ('"cache_salt":null,"model":"m"', ""),
        ('"cache_salt":"x", "model":"m" ,\n"cache_salt" : "y" ', "y"),
        (r'"cache\u005fsalt":"x","Cache_Salt":{"a":"}"},"note":"\"cache_salt\":\"z\"}"', "x"),
    ],
)
def test_no_spelling_lets_a_client_choose_the_salt(start, keys, tmp_path, members, own_salt):
    (tmp_path / "secret").write_text("pepper")
    worker = engine(start)
    router = start(Router(worker, api_keys=keys, salt_secret_file=tmp_path / "secret"))
    sent = f" {{{members}}}\n"
    assert router.post(sent.encode(), headers=ACME).status == 200

    salt = hmac.new(b"pepper", f"acme {own_salt}".encode(), hashlib.sha256).hexdigest()
    others = [pair for pair in json.loads(sent).items() if pair[0].lower() != "cache_salt"]
    assert json.loads(worker.calls[0].body, object_pairs_hook=list) == [
        *others,
        ("cache_salt", salt),
    ]


def test_a_body_that_cannot_be_salted_is_refused(start, keys):
    worker = engine(start)
    router = start(Router(worker, api_keys=keys))
    for body in (
        b"",
        b"[]",
        b'{"a":1} {}',
        b'{"cache_salt":7}',
        b'{"messages":[{"content":[{"image_url":null,"uuid":"sku-1"}]}]}',
        "{}".encode("utf-16"),
        b'{"a":"\xff"}',
    ):
        assert router.post(body, headers=ACME).status == 400, body
    assert not worker.calls


def test_one_tenants_prompt_is_no_hit_for_another(start, keys):
    workers = [start(Worker(name="m", timing_speed=100)) for _ in range(2)]
    a = start(Router(*workers, api_keys=keys))
    body = chat(prose(random.Random(1), 4000), max_tokens=1)

    def cached(router, headers):
        return router.post(body, headers=headers).json["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    assert [cached(a, ACME), cached(a, ZETA)] == [0, 0]
    assert a.total("predicted_cached_tokens") == 0
    b = start(Router(*workers, api_keys=keys))
    assert cached(b, {"x-api-key": "sk-acme2"}) > 950
    assert b.total("predicted_cached_tokens") > 950


def test_tenants_share_only_workers_that_are_known_to_honour_salts(start, keys):
    unsalted = [
        engine(start, "llamacpp"),
        engine(start, "vllm", "0.9.2"),
        engine(start, "sglang", ""),
    ]
    older = [engine(start, "vllm", "0.11.0+cu128"), engine(start, "sglang", "0.5.10.post1")]
    router = start(Router(*unsalted, *older, api_keys=keys))
    for i in range(20):
        assert router.post(chat(f"q{i}"), headers=(ACME, ZETA)[i % 2]).status == 200
    assert [bool(worker.calls) for worker in unsalted + older] == [False] * 3 + [True] * 2

    refused = router.post(chat("hi"), "/v1/messages", ACME)
    assert refused.status == 403
    assert "--tenant-isolation best-effort" in refused.json["error"]["message"]
    allowed = start(Router(unsalted[0], api_keys=keys, tenant_isolation="best-effort"))
    assert allowed.post(chat("hi"), "/v1/messages", ACME).status == 200

    keys.write_text("sk-acme acme")
    assert router.reload()
    wait_until(lambda: router.post(chat("hi"), "/v1/messages", ACME).status == 200, "one tenant")


def answer_with_an_id(call):
    response = {"id": f"resp_{random.getrandbits(64):x}", "output": [{"id": "msg_1"}]}
    if b'"stream": true' in call.body:
        call.begin()
        call.write(event({"type": "response.created", "response": response}, "response.created"))
        call.end()
    else:
        call.reply(response)


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_stays_with_its_worker_and_its_tenant(start, keys, stream):
    workers, redis = [engine(start, answer=answer_with_an_id) for _ in range(3)], start(Redis())
    routers = [start(Router(*workers, api_keys=keys, redis=redis.url)) for _ in range(2)]
    previous, homes = None, set()
    for turn in range(6):
        body = {"model": "m", "input": f"turn {turn}", "previous_response_id": previous}
        reply = routers[turn % 2].post(
            {**body, "stream": stream, "request_id": "mine", "rid": "mine"}, "/v1/responses", ACME
        )
        previous = "resp_" + reply.body.split(b'"resp_')[1].split(b'"')[0].decode()
        homes.add(reply.worker)
    routers[1].stop()

    late = start(Router(*workers, api_keys=keys, redis=redis.url))
    calls = [("GET", ""), ("POST", "/cancel"), ("GET", "/input_items"), ("DELETE", "")]
    for method, action in calls:
        path = f"/v1/responses/{previous}{action}"
        for worker in workers:
            worker.pages[path] = lambda call: call.reply({})
        homes.add(late.call(method, path, headers=ACME).worker)
        assert late.call(method, path, headers=ZETA).status == 404
    assert len(homes) == 1
    assert not any(b"mine" in call.body for worker in workers for call in worker.calls)
    chained = {"input": "hi", "previous_response_id": previous}
    assert late.post(chained, "/v1/responses", ZETA).status == 404

    next(worker for worker in workers if worker.calls).close()
    assert late.post(chained, "/v1/responses", ACME).status == 502
    assert (
        "stores this response" in late.post(chained, "/v1/responses", ACME).json["error"]["message"]
    )


def test_the_admin_token_guards_all_but_health_and_metrics(start, tmp_path):
    (tmp_path / "token").write_text("open-sesame\n")
    router = start(Router(start(Standin()), admin_token_file=tmp_path / "token"))
    assert "warmpath_" in router.page("/metrics")

    def status(token):
        request = urllib.request.Request(
            f"{router.admin}/workers", headers={"authorization": f"Bearer {token}"}
        )
        try:
            with urllib.request.urlopen(request) as reply:
                return reply.status
        except urllib.error.HTTPError as refusal:
            return refusal.code

    assert [status(token) for token in ("", "open-sesamE", "open-sesame")] == [401, 401, 200]


def test_a_response_made_while_redis_was_down_is_shared_afterwards(start, keys):
    worker, redis = engine(start, answer=answer_with_an_id), start(Redis())
    a, b = (start(Router(worker, api_keys=keys, redis=redis.url)) for _ in range(2))
    redis.kill()
    wait_until(lambda: a.state()["redis"] == "down", "Redis to be missed")
    ids = [a.post({"input": "hi"}, "/v1/responses", ACME).json["id"] for _ in range(300)]

    def is_known(response):
        return b.post({"previous_response_id": response}, "/v1/responses", ACME).status == 200

    assert not is_known(ids[0])
    start(Redis(port=redis.port))
    wait_until(lambda: is_known(ids[0]), "the oldest to be told")
    assert all(map(is_known, ids))
