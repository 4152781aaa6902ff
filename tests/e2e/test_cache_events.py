"""The router follows what our own workers really hold, in both tiers."""

import random

import pytest

from tests.support.conversations import WORDS, Conversation, prose
from tests.support.models import REAL_MODEL
from tests.support.programs import wait_until
from tests.support.router import Router
from tests.support.worker import Worker

BLOCK_BYTES = 256
CODE = ["x[i+1]", "==", "{", "};", "0x7f", "return", "if(!p)", "\n\t"]
CHINESE = ["河流", "石头", "早晨的光", "花园里", "一封信"]


def small_worker(model=None, **flags):
    # The timing device's KV takes 128 KiB a token, so the host tier holds 16,000.
    sizes = {"kv_cache_tokens": 12_000, "host_cache_mib": 2000}
    return Worker(model, name="m", device="timing", timing_speed=200, **sizes, **flags)


@pytest.mark.parametrize("model", [None, pytest.param(REAL_MODEL, marks=pytest.mark.hub)])
def test_predictions_are_within_two_blocks_under_eviction(start, model):
    """With a model, the timing device uses its real tokenizer and template."""
    workers = [start(small_worker(model)) for _ in range(2)]
    router = start(Router(*workers))
    rng = random.Random(1)
    systems = [prose(rng, size) for size in (300, 2000, 5000)]

    def begin():
        words, size = rng.choice([(WORDS, 3000), (CODE, 1500), (CHINESE, 400)])
        return Conversation(rng.random(), rng.choice(systems), rng.randrange(50, size), words)

    conversations, errors, evicted, predicted = [begin() for _ in range(60)], [], 0, 0
    for _ in range(1500):
        place = int(60 * rng.random() ** 2)
        if len(conversations[place].workers) == 7:
            conversations[place] = begin()
        conversation = conversations[place]
        before, last_prompt = conversation.cached_tokens, conversation.last_prompt_tokens
        conversation.take_turn(router, max_tokens=rng.choice([2, 30, 300]))
        delivered = conversation.cached_tokens - before
        prediction = router.total("predicted_cached_tokens") - predicted
        predicted += prediction
        prompt_bytes = len((conversation.system + "".join(conversation.texts[:-1])).encode())
        block_tokens = BLOCK_BYTES * conversation.last_prompt_tokens / prompt_bytes
        errors.append(abs(prediction - delivered) / block_tokens)
        evicted += delivered < last_prompt - 2 * block_tokens

    assert evicted >= 150
    assert sum(worker.metric("host_cached_tokens_total") for worker in workers) > 50_000
    close = sum(error <= 2 for error in errors)
    print(f"{close} of {len(errors)} within two blocks; {evicted} had lost KV")
    assert close >= 0.99 * len(errors), sorted(errors)[-20:]


def test_a_new_router_learns_the_cache_and_a_restart_empties_it(start):
    workers = [start(small_worker()) for _ in range(3)]
    conversations = [Conversation(seed, question_bytes=2000) for seed in range(9)]
    with Router(*workers, policy="round-robin") as first:
        for conversation in conversations:
            conversation.take_turn(first)

    router = start(Router(*workers, health_interval="100ms"))
    for conversation in conversations:
        conversation.take_turn(router)
    assert all(conversation.returns == 1 for conversation in conversations)

    assert router.worker(workers[0])["indexed_tokens"] > 0
    workers[0].kill()
    start(small_worker(port=workers[0].port))
    wait_until(lambda: router.worker(workers[0])["indexed_tokens"] == 0, "a cold worker")
    assert router.worker(workers[1])["indexed_tokens"] > 0
