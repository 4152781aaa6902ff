"""Each conversation returns to its worker, whatever its API and however it is spelt."""

import collections
import random

import pytest

from tests.support.conversations import Conversation, play, prose
from tests.support.programs import wait_until
from tests.support.router import CHAT, Router, chat
from tests.support.standin import Standin, usage
from tests.support.worker import Worker


def fleet(start, count, **options):
    return [start(Standin(**options)) for _ in range(count)]


def test_every_shape_of_prompt_is_served_and_found_again(start):
    workers = [start(Worker(name="m", timing_speed=100)) for _ in range(3)]
    router = start(Router(*workers))

    def complete(prompt):
        return router.post({"model": "m", "prompt": prompt, "max_tokens": 1}, "/v1/completions")

    for prompt, choices in [("a", 1), (["a", "b"], 2), ([5, 6], 1), ([[5, 6], [7], [8]], 3)]:
        assert len(complete(prompt).json["choices"]) == choices

    rng = random.Random(1)
    prompts = [[rng.randrange(200) for _ in range(size)] for size in (40, 70, 300, 1000) * 3]
    homes = [complete(ids).worker for ids in prompts]
    assert len(set(homes)) > 1
    for ids, home in zip(prompts, homes, strict=True):
        longer = complete(ids + [7] * 30)
        assert longer.worker == home
        assert longer.json["usage"]["prompt_tokens_details"]["cached_tokens"] >= len(ids) - 16


def chat_body(history, difference, later):
    extra = {
        "tool": [
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": difference[1]},
        ],
        "image": [
            {
                "role": "user",
                "content": [{"type": "image_url", "image_url": {"url": difference[1]}}],
            }
        ],
    }[difference[0]]
    return CHAT, {"model": "m", "messages": history + extra + later}


def messages_body(history, difference, later):
    part = {
        "tool": {"type": "tool_result", "tool_use_id": "c", "content": difference[1]},
        "image": {"type": "image", "source": {"type": "base64", "data": difference[1]}},
    }[difference[0]]
    extra = [{"role": "user", "content": [part]}]
    return "/v1/messages", {"model": "m", "messages": history + extra + later}


def responses_body(history, difference, later):
    item = {
        "tool": {"type": "function_call_output", "call_id": "c", "output": difference[1]},
        "image": {"role": "user", "content": [{"type": "input_image", "image_url": difference[1]}]},
    }[difference[0]]
    return "/v1/responses", {"model": "m", "input": [*history, item, *later]}


@pytest.mark.parametrize("kind", ["tool", "image"])
@pytest.mark.parametrize("body_of", [chat_body, messages_body, responses_body])
def test_a_late_difference_tells_two_conversations_apart(start, body_of, kind):
    workers = fleet(start, 2)
    router = start(Router(*workers))
    history = [{"role": "user", "content": prose(random.Random(2), 400_000)}]

    def send(branch, *later):
        path, body = body_of(history, (kind, f"result {branch}"), list(later))
        return router.post(body, path).worker

    # The first worker is busy when the second branch comes, so that both hold the shared part.
    homes = [send(0)]
    first = next(worker for worker in workers if worker.calls)
    first.answer, answer = (lambda call: call.reply({}, 503)), first.answer
    homes.append(send(1))
    first.answer = answer
    assert homes[0] != homes[1]

    later = [{"role": "assistant", "content": "so"}, {"role": "user", "content": "go on"}]
    for turn in (1, 2):
        assert [send(branch, *later * turn) for branch in (1, 0)] == homes[::-1]


@pytest.mark.parametrize(
    "scopes",
    [
        [{"cache_salt": salt} for salt in ("salt-xxxxx", "salt-yyyyy", "salt-xxxxx")],
        [{"model": model} for model in ("m", "adapter", "m")],
    ],
)
def test_salts_and_adapters_have_caches_of_their_own(start, scopes):
    cached = iter([0, 0, 1000])
    answer = lambda call: call.reply({"usage": usage(1000, next(cached))})  # noqa: E731
    router = start(
        Router(*fleet(start, 1, answer=answer, models=["m", "adapter"]), log_level="debug")
    )
    predicted = []
    for scope in scopes:
        router.post({**chat(prose(random.Random(3), 4000)), **scope})
        predicted.append(router.total("predicted_cached_tokens") - sum(predicted))
    assert predicted[:2] == [0, 0]
    assert predicted[2] >= 950
    assert "salt-" not in router.output() + router.page("/metrics") + router.page("/workers")


def test_a_changing_billing_line_and_a_moving_mark_keep_one_worker(start):
    workers = fleet(start, 4)
    router = start(Router(*workers))
    rng, messages, homes = random.Random(4), [], set()
    system = prose(rng, 3000)
    for turn in range(8):
        question = {"type": "text", "text": prose(rng, 300)}
        marked = {"role": "user", "content": [{**question, "cache_control": {"type": "ephemeral"}}]}
        billing = f"x-anthropic-billing-header: cc_version=2.1; cch={turn:05};"
        blocks = [{"type": "text", "text": text} for text in (billing, system)]
        body = {"model": "m", "system": blocks, "messages": [*messages, marked]}
        homes.add(router.post(body, "/v1/messages").worker)
        messages += [
            {"role": "user", "content": question["text"]},
            {"role": "assistant", "content": "ok"},
        ]
    assert len(homes) == 1


@pytest.mark.parametrize("kv_events", [True, False])
def test_a_hot_system_prompt_is_spread_and_its_conversations_stay(start, kv_events):
    workers = [start(Worker(name="m", timing_speed=20, variant="release")) for _ in range(4)]
    router = start(Router(*workers, kv_events=kv_events))
    system = prose(random.Random(5), 80_000)
    conversations = [Conversation(seed, system) for seed in range(200)]
    play(conversations, [router], turns=5, at_once=8)

    shares = collections.Counter(conversation.workers[0] for conversation in conversations)
    assert max(shares.values()) <= 0.35 * 200, shares
    assert sum(conversation.returns for conversation in conversations) >= 0.95 * 200 * 4


@pytest.mark.parametrize("policy", ["round-robin", "least-load"])
def test_the_plain_policies_ignore_the_cache(start, policy):
    workers = fleet(start, 3, answer=lambda call: call.hang())
    router = start(Router(*workers, policy=policy))
    for _ in range(9):
        start(router.send(chat("the same prompt " * 100)))
    wait_until(lambda: sum(len(worker.calls) for worker in workers) == 9, "the requests")
    assert [len(worker.calls) for worker in workers] == [3, 3, 3]
