"""The edits that an operator may ask for, and that nothing else changes."""

import json
import random

from tests.support.conversations import prose
from tests.support.router import CHAT, Router, chat, read_until
from tests.support.standin import DONE, Standin, event, token, usage
from tests.support.worker import Worker

MESSAGES = "/v1/messages?beta=true"
MARK = {"cache_control": {"type": "ephemeral"}}


def billing(turn):
    return f"x-anthropic-billing-header: cc_version=2.1.100; cc_entrypoint=cli; cch={turn:05x};"


def text(words, **more):
    return {"type": "text", "text": words, **more}


def agent_turns(conversation, count):
    """As Claude Code sends them: a new billing line each turn, and the mark on the last message."""
    rng = random.Random(conversation)
    system, texts = prose(rng, 4000), [prose(rng, 300) for _ in range(2 * count)]
    for turn in range(count):
        blocks = [[text(words)] for words in texts[: 2 * turn]] + [[text(texts[2 * turn], **MARK)]]
        head = [text(billing(100 * conversation + turn)), text(system, **MARK)]
        yield {"system": head, **chat(*blocks), "max_tokens": 1}


def test_a_changing_billing_line_and_a_moving_mark_keep_one_worker(start):
    workers = [start(Standin()) for _ in range(4)]
    for dropping in (False, True):
        router = start(Router(*workers, drop_billing_line=dropping))
        for conversation in range(6):
            tags = set()
            for body in agent_turns(conversation, 5):
                sent = json.dumps(body).encode()
                tags.add(router.post(sent, MESSAGES).worker)
                [got] = [worker.calls.pop().body for worker in workers if worker.calls]
                line = json.dumps(body["system"][0]).encode() + b", "
                assert got == (sent.replace(line, b" " * len(line)) if dropping else sent)
            assert len(tags) == 1


def test_only_the_line_goes_wherever_the_system_prompt_is(start):
    worker = start(Standin())
    router = start(Router(worker, drop_billing_line=True))
    line, rest = billing(1), 'Write \\n and "\xe9".\n' * 30
    cases = [
        (MESSAGES, lambda s: {"system": s, **chat(line)}),
        (MESSAGES, lambda s: {"system": [text(s, **MARK), text(line)], **chat("q")}),
        ("/v1/messages/count_tokens", lambda s: {"system": s, **chat("q")}),
        (CHAT, lambda s: chat("q", system=s)),
        (CHAT, lambda s: chat("q", system=[text(s)])),
        ("/v1/responses", lambda s: {"instructions": s, "input": "q"}),
    ]
    for path, make in cases:
        for system, want in [(f"{line}\n{rest}", rest), (f"{rest}{line}", f"{rest}{line}")]:
            router.post(make(system), path)
            assert worker.calls[-1].json == make(want)


def tool(name):
    schema = {"type": "object", "properties": {"z": {"default": 1.0}, "a": {}}}
    function = {"name": name, "description": f"{name} }}],{{ " * 40, "parameters": schema}
    return {"type": "function", "function": function}


def test_shuffled_tools_reach_one_worker_in_one_order(start, tmp_path):
    (tmp_path / "keys").write_text("k acme\n")
    workers = [start(Standin()) for _ in range(4)]
    router = start(Router(*workers, sort_tools=True, api_keys=tmp_path / "keys"))
    tools, rng = [tool(name) for name in ("B", "a", "ab", "b", "\xe9")], random.Random(1)
    for indent in (None, 1, None, 4, None, None):
        body = json.dumps(chat("q", tools=rng.sample(tools, len(tools))), indent=indent)
        assert router.post(body.encode(), headers={"x-api-key": "k"}).status == 200
    [served] = [worker for worker in workers if worker.calls]
    assert {json.dumps(call.json["tools"]) for call in served.calls} == {json.dumps(tools)}


def test_tools_that_cannot_be_sorted_safely_are_left(start):
    worker = start(Standin())
    router = start(Router(worker, sort_tools=True))
    for tools in ([{"name": "b", **MARK}, {"name": "a", **MARK}], [{"name": "b"}, 1, {}], "ba"):
        sent = json.dumps(chat("q", tools=tools)).encode()
        router.post(sent, MESSAGES)
        assert worker.calls[-1].body == sent


def test_the_router_learns_usage_that_the_client_never_sees(start):
    worker = start(Worker(name="m"))
    router = start(Router(worker, stream_usage=True))
    client, body = router.openai(), chat("many words " * 100, max_tokens=3, stream=True)
    for options in ({}, {"stream_options": None}, {"stream_options": {"include_usage": False}}):
        chunks = list(client.chat.completions.create(**body, **options))
        assert all(chunk.choices and not chunk.usage for chunk in chunks)
        assert chunks[-1].choices[0].finish_reason == "length"
    chunks = list(client.completions.create(model="m", prompt="a", max_tokens=2, stream=True))
    assert all(chunk.choices for chunk in chunks)
    router.settle()
    assert router.metric("cached_tokens_total") > 400

    chunks = list(client.chat.completions.create(**body, stream_options={"include_usage": True}))
    assert chunks[-1].usage.completion_tokens == 3


def test_hiding_usage_keeps_every_other_byte_and_holds_no_event_back(start):
    first, last = token('"usage": {"prompt_tokens": 1}') + b": ping\n\n", token("y" * 20_000)
    hidden = event({"choices": [], "usage": usage(50, 32)})
    worker = start(Standin())
    router = start(Router(worker, stream_usage=True))

    worker.answer = lambda call: (call.begin(), call.write(first))
    with router.send(chat("q", stream=True, stream_options={"other": 1})) as client:
        read_until(client, first)
    assert worker.calls[0].json["stream_options"] == {"other": 1, "include_usage": True}

    def trickle(call):
        call.begin()
        call.write(first + last[:9000])
        call.write(last[9000:])
        for byte in hidden + DONE[:-2]:
            call.write(bytes([byte]))
        call.end()

    def at_once(call):
        call.reply(first + last + hidden + DONE[:-2], headers={"content-type": "text/event-stream"})

    for worker.answer in (trickle, at_once):
        assert router.post(chat("q", stream=True)).body == first + last + DONE[:-2]
    for body, path in [(chat("q"), CHAT), (chat("q", stream=True), MESSAGES)]:
        router.post(body, path)
        assert worker.calls[-1].json == body
