"""The OpenAI API on a seeded model, through the official SDK."""

import json

import openai
import pytest
from transformers import AutoTokenizer

from tests.support.texts import SAMPLES
from tests.support.worker import DEVICE, Worker
from tests.worker.serve import wire

HELLO = [{"role": "user", "content": "Hello there"}]
# The SDK marks the completions API as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def client(worker):
    return worker.client()


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


def complete(client, prompt="Hello", max_tokens=24, extra=None, **options):
    extra = {"ignore_eos": True, **(extra or {})}
    return client.completions.create(
        model="test", prompt=prompt, max_tokens=max_tokens, extra_body=extra, **options
    )


def texts(client, *arguments, **options):
    return [choice.text for choice in complete(client, *arguments, **options).choices]


def test_models_and_request_id(client):
    reply = client.models.with_raw_response.list(extra_headers={"x-request-id": "abc-1"})
    (card,) = reply.parse().data
    assert (card.id, card.owned_by, card.max_model_len) == ("test", "warmpath", 1024)
    assert reply.headers["x-request-id"] == "abc-1"

    create = client.with_options(default_headers={"x-request-id": "abc-2"}).with_raw_response
    for stream in (False, True):
        reply = create.completions.create(model="test", prompt="a", max_tokens=1, stream=stream)
        assert reply.headers["x-request-id"] == "abc-2"
    with pytest.raises(openai.NotFoundError) as failure:
        create.completions.create(model="other", prompt="a")
    assert failure.value.request_id == "abc-2"
    assert failure.value.code == "model_not_found"


def test_tokenize_equals_transformers(worker, tokenizer):
    text = "".join(SAMPLES) * 10
    ids = tokenizer.encode(text)
    assert len(ids) > 1024
    want = {"tokens": ids, "count": len(ids), "max_model_len": 1024}
    assert worker.post("/tokenize", {"prompt": text}) == (200, want)

    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_dict=False)
    assert worker.post("/tokenize", {"messages": HELLO})[1]["tokens"] == ids


def test_a_streamed_chat_equals_a_whole_one(client, tokenizer):
    ask = {"model": "test", "messages": HELLO, "max_completion_tokens": 60, "seed": 3, "n": 2}
    ask["extra_body"] = {"ignore_eos": True}
    if DEVICE == "cuda":  # bf16 rounds a cold prompt and a cached one apart, enough to move a draw
        client.chat.completions.create(**ask)
    whole = client.chat.completions.create(**ask)
    prompt = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, return_dict=False)
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), 120)
    assert whole.usage.total_tokens == len(prompt) + 120
    assert whole.choices[0].message.content != whole.choices[1].message.content

    usage = {"include_usage": True}
    *chunks, last = client.chat.completions.create(**ask, stream=True, stream_options=usage)
    assert last.choices == [] and last.usage.completion_tokens == 120
    assert last.usage.prompt_tokens_details.cached_tokens == (len(prompt) - 1) // 16 * 16
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert parts[0].delta.role == choice.message.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["length"]


def test_the_four_shapes_of_a_prompt(client, tokenizer):
    one, two = "The quick brown fox", "缓存命中率"
    alone = texts(client, one, seed=1, n=2) + texts(client, two, seed=1, n=2)
    ids = [tokenizer.encode(one), tokenizer.encode(two)]
    assert texts(client, ids[0], seed=1, n=2) == alone[:2]
    assert texts(client, ids, seed=1, n=2) == alone
    batch = complete(client, [one, two], seed=1, n=2)
    assert [(choice.index, choice.text) for choice in batch.choices] == list(enumerate(alone))
    assert batch.usage.prompt_tokens == len(ids[0]) + len(ids[1])


def test_sampling_options(client):
    greedy = texts(client, temperature=0)
    assert texts(client, extra={"top_k": 1}) == greedy
    assert texts(client, top_p=0) == texts(client, top_p=1e-6) == greedy
    assert greedy != texts(client, seed=1) == texts(client, seed=1) != texts(client, seed=2)
    assert texts(client) != texts(client)


def test_lengths(client):
    assert complete(client, max_tokens=openai.NOT_GIVEN).usage.completion_tokens == 16
    reply = complete(client, [5] * 1020, max_tokens=1000)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (1024, "length")
    with pytest.raises(openai.BadRequestError, match="1500 tokens.*context.* 1024") as failure:
        complete(client, [5] * 1500, stream=True)
    assert failure.value.code == "context_length_exceeded"


def test_a_prompt_over_a_smaller_cache_names_both(model):
    with Worker(model, kv_cache_tokens=256) as small:
        status, reply = small.post("/v1/completions", {"prompt": [5] * 300})
    assert status == 400
    assert "300 tokens" in reply["error"]["message"]
    assert "(--kv-cache-tokens) is 256" in reply["error"]["message"]


BAD_OPTIONS = {
    "temperature": [-1, 2.5, "hot"],
    "top_p": [1.5],
    "top_k": [-2, 1.5],
    "n": [0, 129],
    "seed": [1e30],
    "max_tokens": [0, 1e12],
    "max_completion_tokens": [-1],
    "stop": [[1], ["a"] * 17, "x" * 1025, {}],
    "stream": ["yes"],
    "stream_options": [True],
    "cache_salt": ["", 7],
    "chat_template_kwargs": [[]],
    "messages": [[], "hi", None],
    "model": [7],
    "tools": [{}, [{"type": "function"}]],
    "tool_choice": ["required", {"type": "function", "function": {"name": "f"}}],
    "frequency_penalty": [0.5],
    "repetition_penalty": [0],
    "logprobs": [True, 0],
    "logit_bias": [{"5": 100}],
    "response_format": [{"type": "json_object"}],
    "function_call": [{"name": "f"}],
    "modalities": [["text", "audio"]],
}


def test_a_bad_or_unhonoured_option_is_named(worker):
    for name, values in BAD_OPTIONS.items():
        for value in values:
            status, reply = worker.post("/v1/chat/completions", {"messages": HELLO, name: value})
            assert status == 400 and f"'{name}'" in reply["error"]["message"], (name, value)


def test_neutral_and_unknown_options_pass(worker):
    neutral = {"frequency_penalty": 0, "logprobs": False, "logit_bias": {}, "best_of": 1}
    neutral |= {"response_format": {"type": "text"}, "stop": None, "tools": [], "user": "me"}
    for more in (
        {"stop": "", "response_format": {}, "function_call": "auto", "verbosity": "medium"},
        {"stop": [""], "reasoning_effort": "medium", "store": False, "metadata": {"a": "b"}},
        {"reasoning_effort": "none", "thinking": {"type": "disabled"}, "tool_choice": "auto"},
    ):
        assert (
            worker.post("/v1/chat/completions", {"messages": HELLO, "max_tokens": 1, **more})[0]
            == 200
        )
    body = {"messages": HELLO, "max_tokens": 1, "never_heard_of": [1], **neutral}
    assert (
        worker.post("/v1/chat/completions", b"\xef\xbb\xbf" + json.dumps(body).encode())[0] == 200
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "JSON"),
        (b'{"prompt": "a"', "JSON"),
        (b'{"prompt": "\xff"}', "JSON"),
        (b'{"prompt": ' + b"[" * 500 + b"]" * 500 + b"}", "JSON"),
        (b'["a"]', "object"),
        (b'{"prompt": "\\ud800"}', "broken escape"),
        (b"{}", "'prompt'"),
        (b'{"prompt": ""}', "empty"),
        (b'{"prompt": [1, "a"]}', "token ids"),
        (b'{"prompt": [[1], [999999]], "stream": true}', "999999"),
        (b'{"prompt": ["a", "b"], "n": 65}', "128 choices"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_explained(worker, body, words):
    status, reply = worker.post("/v1/completions", body)
    assert status == 400 and words in reply["error"]["message"]


def test_other_paths_and_methods(worker):
    assert worker.post("/v1/embeddings", {"input": "a"})[0] == 404
    connection = wire.connect(worker)
    connection.request("GET", "/v1/completions")
    reply = connection.getresponse()
    assert (reply.status, reply.headers["allow"]) == (405, "POST")
