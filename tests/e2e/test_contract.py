"""The prompt-caching contract through the router, with real workers and the official SDKs."""

import json
import random

import pytest

from tests.support.conversations import prose
from tests.support.router import Router
from tests.support.worker import Worker, anthropic_client

MARK = {"cache_control": {"type": "ephemeral"}}
CACHE_TOKENS = 8192


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("sk-acme acme\nsk-zeta zeta\n")
    return tmp_path / "keys"


def worker(**flags):
    return Worker(
        name="m", timing_speed=1000, kv_cache_tokens=CACHE_TOKENS, eviction="lru", **flags
    )


def words(seed, tokens):
    return prose(random.Random(seed), 4 * tokens)


def warm(router, tenant, question, **options):
    messages = [{"role": "user", "content": question}]
    client = anthropic_client(router, f"sk-{tenant}")
    return client.messages.create(model="m", max_tokens=0, messages=messages, **options).usage


def test_claude_codes_turns_stay_on_their_cache(start, keys):
    workers = [start(worker()) for _ in range(2)]
    router = start(Router(*workers, api_keys=keys))
    client, history, known, tags = anthropic_client(router, "sk-acme"), [], 0, set()
    for turn in range(4):
        line = f"x-anthropic-billing-header: cc_version=2.1.50; cch={turn:05x};"
        system = [{"type": "text", "text": line}, {"type": "text", "text": words(0, 800), **MARK}]
        question = {"type": "text", "text": words(turn + 1, 100)}
        asked = {"model": "m", "system": system}
        asked["messages"] = [*history, {"role": "user", "content": [{**question, **MARK}]}]
        with client.beta.messages.stream(max_tokens=40, **asked) as stream:
            message = stream.get_final_message()
            tags.add(stream.response.headers["x-warmpath-worker"])
        usage = message.usage
        total = usage.input_tokens + usage.cache_creation_input_tokens
        total += usage.cache_read_input_tokens
        assert total == client.beta.messages.count_tokens(**asked).input_tokens
        assert usage.cache_read_input_tokens == known // 16 * 16
        assert usage.cache_creation_input_tokens >= 80
        known = total + usage.output_tokens - 1
        history.append({"role": "user", "content": [question]})
        history.append({"role": "assistant", "content": message.content})
    assert len(tags) == 1
    router.settle()
    assert router.total("cached_tokens") == sum(w.metric("cached_tokens_total") for w in workers)


def test_neither_salts_nor_headers_widen_a_tenants_quota(start, keys):
    only = start(worker())
    router = start(Router(only, api_keys=keys))
    written = warm(router, "zeta", words(0, 500), **MARK).cache_creation_input_tokens
    for seed in range(1, 20):
        own = {"extra_body": {"cache_salt": str(seed)}}
        own["extra_headers"] = {"x-warmpath-tenant": str(seed)}
        warm(router, "acme", words(seed, 1000), **MARK, **own)
    assert only.metric("retained_tokens") == written + CACHE_TOKENS // 4
    assert warm(router, "zeta", words(0, 500)).cache_read_input_tokens == written > 480

    reply = router.openai("sk-zeta").chat.completions.create(
        model="m",
        messages=[{"role": "user", "content": words(99, 300)}],
        max_tokens=1,
        prompt_cache_key="session",
    )
    written += reply.usage.prompt_tokens_details.cache_write_tokens
    assert only.metric("retained_tokens") == written + CACHE_TOKENS // 4 > 2800


def test_tenants_share_only_the_public_prefix(start, keys, tmp_path):
    system = words(0, 800)
    (tmp_path / "public.json").write_text(json.dumps({"system": system}))
    router = start(Router(start(worker(public_prefix=tmp_path / "public.json")), api_keys=keys))
    tenants = ["acme", "zeta", "acme"]
    usages = [warm(router, tenant, words(1, 300), system=system) for tenant in tenants]
    cold, other, own = (usage.cache_read_input_tokens for usage in usages)
    assert cold == 0 and 784 <= other <= 816 and own >= other + 288
