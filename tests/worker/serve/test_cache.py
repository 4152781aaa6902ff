"""The prefix cache as clients see it: in `usage`, and never in the answer."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.support.worker import Worker


def prompt_of(seed, length):
    return random.Random(seed).choices(range(500), k=length)


def ask(worker, prompt, **options):
    """The answer and its cached tokens."""
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 8, "ignore_eos": True, **options}
    status, reply = worker.post("/v1/completions", body)
    assert status == 200, reply
    return reply["choices"][0]["text"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_salts_isolate(worker):
    prompt = prompt_of(1, 155)
    salts = [{}, {"cache_salt": "a"}, {"cache_salt": "b"}]
    cold = [ask(worker, prompt, **salt) for salt in salts]
    text = cold[0][0]
    assert cold == [(text, 0)] * 3
    assert [ask(worker, prompt, **salt) for salt in salts] == [(text, 144)] * 3


def test_a_stampede_computes_its_prefix_once(worker):
    names = ["computed_tokens_total", "prompt_tokens_total", "cached_tokens_total"]
    before = [worker.metric(name) for name in names]
    prompts = [prompt_of(2, 640) + [i] * 10 for i in range(12)]
    with ThreadPoolExecutor(12) as pool:
        hits = sorted(cached for _, cached in pool.map(lambda p: ask(worker, p), prompts))
    assert hits == [0] + [640] * 11
    added = [worker.metric(name) - old for name, old in zip(names, before, strict=True)]
    assert added == [640 + 12 * (10 + 7), 12 * 650, 11 * 640]


def test_a_hit_in_the_host_tier_gives_the_same_answer(model):
    with Worker(model, kv_cache_tokens=256, host_cache_mib=8) as worker:
        assert worker.metric("kv_capacity_tokens") == 256
        assert worker.metric("host_capacity_tokens") >= 2048
        prompts = [prompt_of(seed, 200) for seed in range(4)]
        cold = [ask(worker, prompt) for prompt in prompts]
        assert [ask(worker, prompt) for prompt in prompts] == [(text, 192) for text, _ in cold]
        assert worker.metric("host_cached_tokens_total") >= 4 * 128


def test_the_timing_device_finds_its_own_answers_in_the_next_turn():
    with Worker(timing_speed=100) as worker:
        client = worker.client()
        assert client.models.list().data[0].max_model_len == 131072
        messages, known = [{"role": "system", "content": "word " * 1600}], 0
        for turn in range(3):
            messages.append({"role": "user", "content": f"question {turn}"})
            reply = client.chat.completions.create(model="test", messages=messages, max_tokens=99)
            assert reply.usage.prompt_tokens_details.cached_tokens == known // 16 * 16
            assert 2000 < reply.usage.prompt_tokens < 2300
            known = reply.usage.total_tokens - 1
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        assert "benchmarks only" in worker.output()
