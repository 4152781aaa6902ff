"""The whole path: the official SDK, the router, and two workers that really compute."""

import random

import openai
import pytest
from tokenizers import Tokenizer

from tests.support.conversations import prose
from tests.support.models import REAL_MODEL, write_model
from tests.support.router import Router, chat
from tests.support.worker import Worker


class Fleet:
    def __init__(self, router, tokenizer):
        self.client, self.tokenizer = router.openai(), tokenizer

    def text(self, seed, tokens):
        ids = self.tokenizer.encode(
            prose(random.Random(seed), 8 * tokens), add_special_tokens=False
        )
        return self.tokenizer.decode(ids.ids[:tokens])

    def ask(self, *texts, system=None, stream=False):
        """The worker, the answer and the usage."""
        body = chat(*texts, system=system, max_tokens=6, temperature=0)
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        raw = self.client.chat.completions.with_raw_response.create(**body)
        worker = raw.headers["x-warmpath-worker"]
        if not stream:
            return worker, raw.parse().choices[0].message.content, raw.parse().usage
        *chunks, last = raw.parse()
        return worker, "".join(c.choices[0].delta.content or "" for c in chunks), last.usage


@pytest.fixture(scope="module", params=["seeded", pytest.param("real", marks=pytest.mark.hub)])
def fleet(request, tmp_path_factory):
    if request.param == "real":
        model, flags = REAL_MODEL, {"variant": "release", "threads": 2}
        tokenizer = Tokenizer.from_pretrained(REAL_MODEL)
    else:
        model, flags = write_model(tmp_path_factory.mktemp("model"), "qwen2", tokenizer=True), {}
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    with (
        Worker(model, name="m", **flags) as a,
        Worker(model, name="m", **flags) as b,
        Router(a, b) as router,
    ):
        yield Fleet(router, tokenizer)


def test_twelve_turns_stay_on_one_worker_and_hit(fleet):
    system, texts, turns = fleet.text(0, 2000), [], []
    for turn in range(12):
        texts.append(fleet.text(turn + 1, 10))
        worker, answer, usage = fleet.ask(*texts, system=system, stream=turn % 2 == 0)
        texts.append(answer)
        turns.append((worker, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens))

    workers, prompts, cached = zip(*turns, strict=True)
    assert len(set(workers)) == 1
    assert prompts[0] >= 2000
    assert cached[0] == 0
    assert (prompts[-1] - prompts[0]) / 11 >= 22
    assert sum(cached[1:]) >= 0.98 * sum(prompts[1:]), turns


def test_a_155_token_prompt_hits_and_gives_the_same_answer(fleet):
    overhead = fleet.ask(fleet.text(19, 10), system="Be brief.")[2].prompt_tokens - 10
    question = fleet.text(20, 155 - overhead)
    first, second = (fleet.ask(question, system="Be brief.", stream=s) for s in (False, True))
    assert first[2].prompt_tokens == 155
    assert second[2].prompt_tokens_details.cached_tokens == 144
    assert first[:2] == second[:2]


def test_the_sdk_sees_models_completions_and_a_workers_own_error(fleet):
    assert [model.id for model in fleet.client.models.list()] == ["m"]
    done = fleet.client.completions.create(model="m", prompt="One, two,", max_tokens=3, seed=1)
    assert done.usage.completion_tokens >= 1
    with pytest.raises(openai.BadRequestError, match="9000"):
        fleet.client.completions.create(model="m", prompt=[5] * 9000)
