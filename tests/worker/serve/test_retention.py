"""Marked and public prefixes as clients see them, with real templates."""

import itertools
import json
import subprocess

import pytest
from tokenizers import Tokenizer

from tests.support.programs import program
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker
from tests.worker.serve.test_messages import MARK, TOOLS, ask, prompt_tokens, text

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
CACHE_TOKENS = 8192
salts = (f"salt {i}" for i in itertools.count())


def words(name, count=40):
    return " ".join(f"{name}{i}" for i in range(count))


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def timing(folder, **flags):
    flags |= {"kv_cache_tokens": CACHE_TOKENS, "timing_speed": 1000, "eviction": "lru"}
    return Worker(folder, device="timing", **flags)


@pytest.fixture(scope="module", params=["qwen2", "llama"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write_tokenizer(folder, request.param, 512)
    return folder


@pytest.fixture(scope="module")
def marking(folder):
    with timing(folder) as running:
        running.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        yield running


def usage_of(worker, salt, **options):
    return ask(worker, max_tokens=0, extra_body={"cache_salt": salt}, **options).usage


def test_a_breakpoint_writes_up_to_the_end_of_its_block(marking):
    def conversation(marked):
        def mark(name):
            return MARK if name == marked else {}

        call = {"type": "tool_use", "id": "t", "name": "weather", "input": {"city": words("call")}}
        result = {"type": "tool_result", "tool_use_id": "t", "content": words("result")}
        blocks = {name: text(words(name), **mark(name)) for name in ("rule", "ask", "add", "say")}
        return {
            "tools": [{**TOOLS[0], "description": words("tool"), **mark("tool")}],
            "system": [blocks["rule"], text(words("date"), **mark("date"))],
            "messages": [
                said("user", blocks["ask"], blocks["add"]),
                said("assistant", {**call, **mark("call")}),
                said("user", {**result, **mark("result")}, blocks["say"]),
            ],
        }

    call = {"function": {"name": "weather", "arguments": {"city": words("call")}}}
    function = {"name": "weather", "description": words("tool")}
    function["parameters"] = TOOLS[0]["input_schema"]
    chat = [
        said("system", words("rule"), words("date")),
        said("user", words("ask"), words("add")),
        {"role": "assistant", "tool_calls": [call]},
        said("tool", words("result")),
        said("user", words("say")),
    ]
    body = {"messages": chat, "tools": [{"type": "function", "function": function}]}
    prompt = marking.prompt_of(body)

    def tokens_to(byte):
        return len(marking.tokenizer.encode(prompt[:byte], add_special_tokens=False).ids)

    names = ["tool", "rule", "date", "ask", "add", "call", "result", "say"]
    spans = {name: (prompt.index(f"{name}0 "), prompt.index(f"{name}39") + 6) for name in names}
    for name in names:
        end = max(spans[name][1], spans["tool"][1] if name == "date" else 0)
        following = min((start for start, _ in spans.values() if start > end), default=len(prompt))
        usage = usage_of(marking, next(salts), **conversation(name))
        assert prompt_tokens(usage) == tokens_to(len(prompt))
        assert tokens_to(end) - 16 <= usage.cache_creation_input_tokens <= tokens_to(following), (
            name
        )


def test_counts_add_up_as_a_conversation_grows(marking):
    salt, system = next(salts), [text(words("rule"), **HOUR)]
    turns = [said("user", text(words("ask"), **MARK))]
    first = usage_of(marking, salt, system=system, messages=turns)
    split = first.cache_creation
    assert first.cache_read_input_tokens == 0 < split.ephemeral_5m_input_tokens
    assert split.ephemeral_1h_input_tokens > 100
    written = split.ephemeral_1h_input_tokens + split.ephemeral_5m_input_tokens
    assert written == first.cache_creation_input_tokens
    again = usage_of(marking, salt, system=system, messages=turns)
    assert again.cache_creation_input_tokens == 0 < again.input_tokens <= 16
    assert again.cache_read_input_tokens >= written
    assert prompt_tokens(again) == prompt_tokens(first)

    turns = [said("user", text(words("ask"))), said("assistant", text("Yes")), *turns]
    del turns[-1]["content"][0]["cache_control"]
    grown = usage_of(marking, salt, system=system, messages=turns, **MARK)
    assert grown.cache_read_input_tokens >= again.cache_read_input_tokens
    assert grown.cache_creation.ephemeral_5m_input_tokens == grown.cache_creation_input_tokens > 100
    assert 0 < grown.input_tokens <= 16
    counter = marking.anthropic().messages.count_tokens
    assert prompt_tokens(grown) == counter(model="test", system=system, messages=turns).input_tokens


def test_what_outlives_a_flood():
    def details(name, part=None, **options):
        content = [text(words(name, 60), **(part or {})), text(words("tail", 20))]
        reply = worker.client().chat.completions.create(
            model="test", messages=[said("user", *content)], max_tokens=1, **options
        )
        return reply.usage.prompt_tokens_details

    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    kept = {
        "key": {"prompt_cache_key": "k"},
        "day": {"prompt_cache_retention": "24h"},
        "memory": {"prompt_cache_retention": "in_memory"},
        "options": {"prompt_cache_options": {"ttl": "30m"}},
        "point": {"part": {"prompt_cache_breakpoint": {"mode": "explicit"}}, **explicit},
        "control": {"part": MARK},
    }
    lost = {"plain": {}, "explicit": {"prompt_cache_key": "k", **explicit}}
    with timing(None) as worker:
        written = {
            name: details(name, **how).cache_write_tokens for name, how in (kept | lost).items()
        }
        assert [name for name, tokens in written.items() if tokens] == list(kept)
        assert worker.metric("retained_tokens") == sum(written.values())
        assert details("plain").cached_tokens >= 96
        for seed in range(3):
            worker.post(
                "/v1/completions", {"prompt": [seed] * (CACHE_TOKENS // 2), "max_tokens": 1}
            )
        assert {name: details(name).cached_tokens for name in written} == written

        huge = usage_of(worker, "a", messages=[said("user", text("word " * 4000, **HOUR))])
        assert (
            huge.cache_creation_input_tokens
            == CACHE_TOKENS // 4
            == worker.metric("retained_tokens")
        )


def test_a_public_prefix_is_shared_to_its_end_and_no_further(folder, tmp_path):
    declared = {"system": words("rule"), "tools": TOOLS}
    # As an editor may save it.
    (tmp_path / "messages.json").write_text(
        json.dumps(declared, indent=1), "utf-8-sig", newline="\r\n"
    )
    (tmp_path / "text.json").write_text(json.dumps({"prompt": words("poem")}))
    files = f"{tmp_path / 'messages.json'},{tmp_path / 'text.json'}"
    with timing(folder, env={"WARMPATH_PUBLIC_PREFIX": files}) as worker:
        shared = [
            int(line.split("first ")[1].split()[0])
            for line in worker.output().splitlines()
            if "all tenants" in line
        ]

        def hit(salt, question, **options):
            options = {"messages": [said("user", text(question))], **declared, **options}
            return usage_of(worker, salt, **options).cache_read_input_tokens

        assert hit("a", words("secret")) == 0
        assert hit("b", words("secret")) == hit("c", words("guess")) == shared[0] > 160
        assert hit("a", words("secret")) > shared[0] + 100
        longer = {"system": words("rule") + words("secret")}
        assert hit("d", "hi", **longer) == hit("e", "hi", **longer) <= shared[0]
        assert (
            hit("f", "hi", tools=[], system=words("own"))
            == hit("g", "hi", tools=[], system=words("own"))
            <= 16
        )

        body = {"prompt": words("poem") + words("secret"), "max_tokens": 1}
        usages = [
            worker.post("/v1/completions", {**body, "cache_salt": s})[1]["usage"] for s in "ab"
        ]
        assert [u["prompt_tokens_details"]["cached_tokens"] for u in usages] == [0, shared[1]]


def test_a_model_answers_alike_from_own_public_and_retained_pages(model, tmp_path):
    """What is compared has the same hit, so that a GPU rounds it alike."""
    rule = words("rule", 20)
    (tmp_path / "rule.json").write_text(json.dumps({"system": rule, "tools": []}))

    def answer(salt, *blocks, system=rule):
        greedy = {"cache_salt": salt, "temperature": 0, "ignore_eos": True}
        messages = [said("user", *blocks)]
        reply = ask(worker, system=system, messages=messages, max_tokens=24, extra_body=greedy)
        return reply.usage.cache_read_input_tokens, reply.content[0].text

    question, other = text("Why?"), text(words("other", 10))
    flags = {"kv_cache_tokens": 2048, "eviction": "lru"}
    with Worker(model, **flags) as worker:
        answer("a", other)
        own = answer("a", question)
        assert answer("a", question, system=words("law", 20))[1] != own[1]

    with Worker(model, public_prefix=tmp_path / "rule.json", **flags) as worker:
        assert answer("a", other)[0] == 0
        assert answer("b", question) == own and own[0] >= 64

        marked, plain = text(words("kept", 30), **MARK), text(words("lost", 30))
        for block in marked, plain:
            answer("c", block, other)
        before, evictable = answer("c", marked, question), answer("c", plain, question)
        assert before[1] != evictable[1]
        for seed in range(4):
            worker.post("/v1/completions", {"prompt": [seed] * 900, "max_tokens": 1})
        assert answer("c", marked, question) == before and before[0] > own[0]
        assert answer("c", plain, question)[0] < evictable[0]


@pytest.mark.parametrize(
    ("contents", "why"),
    [("You are", "invalid JSON"), ('{"prompt": "Hi"}', "whole pages"), ('{"model": "m"}', "'m'")],
)
def test_a_bad_public_prefix_stops_the_worker(tmp_path, contents, why):
    (tmp_path / "bad").write_text(contents)
    command = [program("warmpath-worker"), "--device=timing", f"--public-prefix={tmp_path / 'bad'}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert f"--public-prefix: {tmp_path / 'bad'}: " in result.stderr and why in result.stderr
