"""The semantic cache, with an embedder whose cosines the test chooses, and with a real one."""

import json
import math
import random
import threading
import urllib.error
import urllib.request

import anthropic
import pytest

from tests.support.embedder import Embedder
from tests.support.programs import free_port, wait_until
from tests.support.router import CHAT, Router, chat
from tests.support.standin import DONE, Standin, event

HEADER = "x-warmpath-semantic-cache"
ON = {HEADER: "on"}
MESSAGES = "/v1/messages"
TEXT = 'It is "Paris" \N{GRINNING FACE}\n\\'


def embed(call):
    """Each first word has a plane, in which each "!" or space turns the vector by a degree."""
    text = call.json["input"]
    rng, angle = random.Random(text.split()[0]), math.radians(text.count("!") + text.count(" "))
    halves = [rng.choice((-1, 1)) for _ in range(64)]
    vector = [x * math.cos(angle) for x in halves] + [x * math.sin(angle) for x in halves]
    call.reply({"data": [{"embedding": vector}]})


def completion(reason="stop", **message):
    choice = {"message": {"content": TEXT, **message}, "finish_reason": reason}
    return {"model": "m", "choices": [choice]}


def chunk(reason=None, **delta):
    return event({"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})


def message(*blocks, reason="end_turn"):
    usage = {"input_tokens": 5, "output_tokens": 3}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    return {**head, "content": list(blocks), "stop_reason": reason}


def message_events(block, reason="end_turn"):
    pieces = [{"type": "text_delta", "text": piece} for piece in (TEXT[:4], TEXT[4:])]
    events = [
        {"type": "message_start", "message": message(reason=None)},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": piece} for piece in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]
    return b"".join(event(payload, payload["type"]) for payload in events)


def stream(data):
    def send(call):
        call.begin()
        for at in range(0, len(data), 37):
            call.write(data[at : at + 37])
        call.end()

    return send


def answer(call):
    messages = call.target == MESSAGES
    if not call.json.get("stream"):
        call.reply(message({"type": "text", "text": TEXT}) if messages else completion())
    elif messages:
        stream(message_events({"type": "text", "text": ""}))(call)
    else:
        stream(chunk(content=TEXT[:4]) + chunk(content=TEXT[4:]) + chunk("stop") + DONE)(call)


class Rig:
    def __init__(self, start, **flags):
        self.embedder, self.worker = start(Standin(embed)), start(Standin(answer, models="mn"))
        flags = {"semantic_embedder": self.embedder.url, "semantic_timeout": "30s", **flags}
        self.router = start(Router(self.worker, **flags))

    def ask(self, body, path=CHAT, **headers):
        return self.router.post(body, path, {**ON, **headers}).headers[HEADER]

    def wait_for(self, answers):
        wait_until(lambda: self.router.metric("semantic_answers") == answers, "stored answers")

    def store(self, body, **headers):
        before = self.router.metric("semantic_answers")
        assert self.ask(body, **headers) == "miss"
        self.wait_for(before + 1)

    def invalidate(self, query="", headers=None):
        url = f"{self.router.admin}/semantic-cache{query}"
        request = urllib.request.Request(url, method="DELETE", headers=headers or {})
        try:
            with urllib.request.urlopen(request, timeout=10) as reply:
                return json.load(reply)["removed"]
        except urllib.error.HTTPError as failure:
            return f"status {failure.code}"


def test_it_needs_both_the_operator_and_the_request(start):
    rig = Rig(start)
    plain = start(Router(rig.worker))
    rig.store(chat("capital"))
    for router, headers in [(plain, ON), (rig.router, {}), (rig.router, {HEADER: "off"})]:
        assert HEADER not in router.post(chat("capital"), headers=headers).headers
    assert (len(rig.worker.calls), len(rig.embedder.calls)) == (4, 1)


def test_a_hit_needs_a_cosine_of_095_and_equal_digits(start, tmp_path):
    (tmp_path / "key").write_text("sk-embed\n")
    rig = Rig(start, semantic_model="mini", semantic_key_file=tmp_path / "key")
    rig.store(chat('caf\xe9 "12"'))
    sent = rig.embedder.calls[0]
    assert (sent.target, sent.headers["authorization"]) == ("/v1/embeddings", "Bearer sk-embed")
    assert sent.json == {"model": "mini", "encoding_format": "float", "input": 'caf\xe9 "12"'}

    hit = rig.router.post(chat("caf\xe9 12" + "!" * 18), headers={**ON, "x-request-id": "r"})
    assert hit.json["choices"][0]["message"]["content"] == TEXT
    marks = [hit.headers[name] for name in (HEADER, "x-warmpath-similarity", "x-request-id")]
    assert marks == ["hit", "0.9511", "r"]
    assert len(rig.worker.calls) == 1
    assert rig.ask(chat("caf\xe9 12" + "!" * 19)) == rig.ask(chat("caf\xe9 13")) == "miss"


@pytest.mark.parametrize("stored_streaming", [False, True])
def test_the_sdks_get_a_hit_streamed_or_not(start, stored_streaming):
    rig = Rig(start, stream_usage=True)
    rig.store(chat("capital", stream=stored_streaming))
    create = rig.router.openai().chat.completions.create
    rig.store(chat("capital", stream=stored_streaming), authorization="Bearer none")
    asked = {**chat("capital city"), "extra_headers": ON}
    assert create(**asked).choices[0].message.content == TEXT
    chunks = list(create(**asked, stream=True))
    assert "".join(piece.choices[0].delta.content or "" for piece in chunks) == TEXT
    assert chunks[-1].choices[0].finish_reason == "stop"
    last = list(create(**asked, stream=True, stream_options={"include_usage": True}))[-1]
    assert (last.choices, last.usage.total_tokens) == ([], 0)

    client = anthropic.Anthropic(base_url=rig.router.url, api_key="none", max_retries=0)
    asked = {**chat("capital"), "max_tokens": 9, "extra_headers": ON}

    def send(streaming):
        if not streaming:
            return client.messages.create(**asked)
        with client.messages.stream(**asked) as events:
            return events.get_final_message()

    assert send(stored_streaming).usage.output_tokens == 3
    rig.wait_for(3)
    for reply in map(send, (False, True)):
        assert [block.text for block in reply.content] == [TEXT]
        assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 0)
    assert len(rig.worker.calls) == 3


def test_all_but_the_last_question_must_be_equal(start):
    rig = Rig(start)

    def body(history=("hi", "hello"), **changes):
        return chat(*history, "capital", **{"system": "Be brief.", "temperature": 0, **changes})

    rig.store(body())
    parts = body()
    parts["messages"][-1]["content"] = [{"type": "text", "text": "capital city"}]
    assert rig.ask(parts) == rig.ask(json.dumps(body(), indent=2).encode()) == "hit"
    others = [
        body(model="n"),
        body(system="Be brief!"),
        body(history=("hi", "hello!")),
        body(history=()),
        body(temperature=1),
        body(max_tokens=5),
        body(cache_salt="x"),
        body(tools=[{"type": "function", "function": {"name": "f"}}]),
    ]
    assert [rig.ask(other) for other in others] == ["miss"] * len(others)
    assert rig.ask(body(), MESSAGES) == "miss"
    # The worker, which checks keys here, has not seen this one.
    assert rig.ask(body(), authorization="Bearer other") == "miss"


def test_without_api_keys_each_way_of_naming_a_caller_keeps_answers_apart(start):
    rig = Rig(start)
    for name in ["api-key", "X-Goog-Api-Key", "cookie", "openai-project", "x-openwebui-user-id"]:
        rig.store(chat("capital"), **{name: "one"})
        rig.store(chat("capital"), **{name: "another"})
        assert rig.ask(chat("capital"), **{name: "one"}) == "hit"
    varying = ["user-agent", "idempotency-key", "traceparent", "x-client-request-id"]
    assert rig.ask(chat("capital"), cookie="one", **dict.fromkeys(varying, "x")) == "hit"


def test_a_negated_or_reversed_question_misses_at_any_cosine_and_replaces_nothing(start):
    rig = Rig(start)
    questions = ["go from Leeds to York", "go from York to Leeds", "go not from Leeds to York"]
    for question in questions:
        rig.worker.answer = lambda call, text=question: call.reply(completion(content=text))
        rig.store(chat(question))
    for question in questions:
        reply = rig.router.post(chat(f"{question}, please"), headers=ON)
        assert reply.json["choices"][0]["message"]["content"] == question


def test_calls_that_a_text_cannot_answer_go_round_it(start):
    rig = Rig(start)
    picture = [{"type": "text", "text": "what"}, {"type": "image_url", "image_url": {"url": "u"}}]
    bodies = [
        chat("capital", "Pa"),
        chat(picture),
        chat([{"type": "tool_result", "content": "4"}]),
        chat(""),
        chat("capital " * 126),
        chat("capital", n=2),
        chat("capital", logprobs=True),
        chat("capital", tool_choice="required"),
        chat("capital", tool_choice={"type": "any"}),
    ]
    assert [rig.ask(body) for body in bodies] == ["bypass"] * len(bodies)
    assert rig.ask({"model": "m", "prompt": "capital"}, "/v1/completions") == "bypass"
    assert not rig.embedder.calls


def test_a_long_question_that_is_not_sound_json_is_kept_from_the_embedder(start):
    embedder, worker = start(Standin(embed)), start(Standin(lambda call: call.reply({}, 400)))
    router = start(Router(worker, semantic_embedder=embedder.url))
    body = json.dumps(chat("capital " * 50 + "@")).encode()
    for byte in (b"\xff", b"\n"):
        broken = body.replace(b"@", byte)
        assert router.call("POST", CHAT, broken, ON).status == 400
        assert worker.calls[-1].body == broken
    assert not embedder.calls


def test_only_whole_answers_without_tool_calls_are_kept(start):
    rig = Rig(start)
    call, use = [{"function": {"name": "f"}}], {"type": "tool_use", "name": "f", "input": {}}
    text = {"type": "text", "text": TEXT}
    replies = [
        (CHAT, lambda c: c.reply(completion(), 400)),
        (CHAT, lambda c: c.reply(completion("length"))),
        (CHAT, lambda c: c.reply(completion(tool_calls=call))),
        (CHAT, lambda c: c.reply(completion(content=" "))),
        (CHAT, lambda c: c.reply(completion(content="a" * 300_000))),
        (CHAT, stream(chunk(content="a") + chunk(tool_calls=call) + chunk("stop") + DONE)),
        (CHAT, stream(chunk(content="a") + event({"error": {}}) + chunk("stop") + DONE)),
        (CHAT, stream(chunk(content="a") + DONE)),
        (CHAT, stream(chunk(content="a") + chunk("stop"))),
        (MESSAGES, lambda c: c.reply(message(text, use))),
        (MESSAGES, lambda c: c.reply(message(text, reason="max_tokens"))),
        (MESSAGES, stream(message_events(use))),
        (MESSAGES, stream(message_events(text, "refusal"))),
    ]
    for number, (path, rig.worker.answer) in enumerate(replies):
        assert rig.ask(chat(f"q{number}"), path) == "miss"
    rig.worker.answer = answer
    rig.store(chat("last"))
    assert rig.router.metric("semantic_answers") == 1


def test_a_failing_embedder_means_a_miss_and_holds_up_nobody_else(start):
    rig = Rig(start, threads=1, semantic_timeout="2s")
    rig.store(chat("capital"))
    vectors = [[], [0, 0], ["a"], [1e300, 1], "AAAA", [1] * 9000]
    faults = [lambda c, v=vector: c.reply({"data": [{"embedding": v}]}) for vector in vectors]
    faults += [lambda c: c.reply({}, 500), lambda c: c.reply(b"<html>"), lambda c: c.die()]
    for rig.embedder.answer in faults:
        reply = rig.router.post(chat("capital"), headers=ON)
        assert (reply.status, reply.headers[HEADER]) == (200, "miss")

    rig.embedder.answer, seen = lambda c: c.hang(), len(rig.embedder.calls)
    with rig.router.send(chat("capital"), headers=f"{HEADER}: on\r\n") as patient:
        with rig.router.send(chat("leaves"), headers=f"{HEADER}: on\r\n"):
            wait_until(lambda: len(rig.embedder.calls) == seen + 2, "both lookups")
        assert rig.router.post(chat("other")).status == 200
        assert f"{HEADER}: miss".encode() in patient.recv(65536)
    wait_until(lambda: all(call.left_at for call in rig.embedder.calls[seen:]), "the hang-ups")
    assert rig.router.metric('semantic_requests_total{result="failure"}') > len(faults)
    assert "capital" not in rig.router.output()

    absent = start(Router(rig.worker, semantic_embedder=f"http://127.0.0.1:{free_port()}"))
    assert absent.post(chat("capital"), headers=ON).headers[HEADER] == "miss"


def test_tenants_are_apart_and_can_be_invalidated(start, tmp_path):
    (tmp_path / "keys").write_text("a1 acme\na2 acme\nz zeta/1\n")
    (tmp_path / "token").write_text("root\n")
    flags = {"api_keys": tmp_path / "keys", "admin_token_file": tmp_path / "token"}
    rig, root = (
        Rig(start, tenant_isolation="best-effort", **flags),
        {"authorization": "Bearer root"},
    )
    for key in ("a1", "z"):
        for model in "mn":
            rig.store(chat("capital", model=model), authorization=f"Bearer {key}")
    assert rig.ask(chat("capital"), authorization="Bearer a2") == "hit"

    assert rig.invalidate() == "status 401"
    assert rig.invalidate("?tenants=acme", root) == rig.invalidate("?tenant=", root) == "status 400"
    assert rig.invalidate("?tenant=zeta%2F1&model=m", root) == 1
    assert rig.ask(chat("capital"), authorization="Bearer a1") == "hit"
    assert rig.invalidate("?model=n", root) == 2
    assert rig.invalidate("", root) == 1
    assert rig.ask(chat("capital"), authorization="Bearer a1") == "miss"


def test_an_answer_begun_before_an_invalidation_is_not_kept(start):
    rig, release = Rig(start), threading.Event()
    rig.worker.answer = lambda call: release.wait(30) and answer(call)
    with rig.router.send(chat("stale"), headers=f"{HEADER}: on\r\n") as client:
        wait_until(lambda: rig.worker.calls, "the call")
        assert rig.invalidate() == 0
        release.set()
        assert b"200" in client.recv(65536)
    rig.store(chat("fresh"))
    assert rig.ask(chat("stale")) == "miss"


def test_a_refresh_replaces_an_answer_and_answers_expire(start):
    rig = Rig(start)
    rig.store(chat("capital"))
    rig.worker.answer = lambda call: call.reply(completion(content="Bonn"))
    assert rig.ask(chat("capital !"), **{HEADER: "refresh"}) == "miss"
    wait_until(lambda: b"Bonn" in rig.router.post(chat("capital"), headers=ON).body, "the new one")
    assert rig.router.metric("semantic_answers") == 1

    brief = Rig(start, semantic_ttl="1s")
    brief.store(chat("capital"))
    brief.wait_for(0)
    assert brief.ask(chat("capital")) == "miss"


@pytest.mark.hub
def test_a_real_model_knows_a_question_in_other_words(start):
    rig = Rig(start, semantic_embedder=f"{start(Embedder()).url}/v1")
    rig.store(chat("How do I reset my password?"))
    assert rig.ask(chat("how can I reset my password")) == "hit"
    rig.store(chat("How do I delete my account?"))
    # It knows little Chinese, so a password, a recipe and a refund all look alike to it.
    for question in ["如何重置密码", "怎么做红烧肉", "退货需要多长时间"]:
        rig.store(chat(question))
