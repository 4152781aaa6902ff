"""The router in front of vLLM's own server, with two data-parallel ranks and no model."""

import os
import re
import urllib.request

import anthropic
import pytest
from tokenizers import Tokenizer

from tests.support.conversations import Conversation, hit_rate, play
from tests.support.models import REAL_MODEL
from tests.support.predictions import measure_accuracy
from tests.support.programs import ROOT, Process, free_port
from tests.support.router import Router, chat
from tests.support.stock import warmpath

RANK_TOKENS = 40_000


class VllmServer(Process):
    def __init__(self, folder, flags):
        plugin = folder / "no_device-1.dist-info"
        plugin.mkdir()
        (plugin / "METADATA").write_text("Name: no_device\nVersion: 1\n")
        (plugin / "entry_points.txt").write_text(
            "[vllm.platform_plugins]\nno_device = tests.engines.vllm_platform:name\n"
        )
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        words = f"""serve {REAL_MODEL} --host 127.0.0.1 --port {port} --served-model-name m
            --distributed-executor-backend tests.engines.vllm_without_model.WithoutModel
            --enforce-eager --no-async-scheduling
            --block-size 16 --num-gpu-blocks-override {RANK_TOKENS // 16} {flags}"""
        env = {
            "PYTHONPATH": f"{ROOT}:{folder}",
            "ANSWER_TOKEN": str(Tokenizer.from_pretrained(REAL_MODEL).encode(" river").ids[0]),
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_ENABLE_RESPONSES_API_STORE": "1",
        }
        super().__init__(os.environ["VLLM"], *words.split(), env=env)
        self.wait_for(f"{self.url}/health", timeout=600)

    def served_by_rank(self):
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=10) as reply:
            page = reply.read().decode()
        counts = re.findall(r"^vllm:request_prompt_tokens_count\{.*\} (\S+)", page, re.MULTILINE)
        return [int(float(count)) for count in counts]


class JsonRouter(Router):
    """vLLM refuses a body that does not name its type."""

    def post(self, body):
        return super().post(body, headers={"content-type": "application/json"})


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    flags = "--data-parallel-size 2 --api-server-count 1 --enable-prompt-tokens-details"
    with VllmServer(tmp_path_factory.mktemp("vllm"), flags) as server:
        yield server


def test_conversations_keep_a_rank_and_hit(start, engine):
    router, before = start(JsonRouter(engine)), engine.served_by_rank()
    conversations = [Conversation(seed, question_bytes=1000) for seed in range(12)]
    play(conversations, [router], turns=5, at_once=4)
    assert all(conversation.returns == 4 for conversation in conversations)
    assert hit_rate(conversations) > 0.6

    ranks = router.state()["workers"]
    assert [rank["kv_capacity_tokens"] for rank in ranks] == [RANK_TOKENS] * 2
    assert all(rank["requests"] for rank in ranks)
    assert engine.served_by_rank() == [
        n + rank["requests"] for n, rank in zip(before, ranks, strict=True)
    ]
    print(f"\n{warmpath('status', router).stdout}")
    assert warmpath("doctor", router).stdout == "No problems.\n"


def test_responses_and_messages_keep_a_rank_too(start, engine):
    router = start(JsonRouter(engine))
    responses = router.openai().responses
    messages = anthropic.Anthropic(base_url=router.url, api_key="none", max_retries=0).messages
    for i in range(4):
        text = f"number {i}, " * 200
        first = responses.create(model="m", input=text, max_output_tokens=4)
        then = responses.create(
            model="m", input="Go on.", previous_response_id=first.id, max_output_tokens=4
        )
        assert then.usage.input_tokens_details.cached_tokens > 0.95 * first.usage.input_tokens
        assert responses.retrieve(then.id).id == then.id

        asked = {
            "model": "m",
            "max_tokens": 4,
            "messages": [{"role": "user", "content": f"A {text}"}],
        }
        messages.create(**asked)
        usage = messages.create(**asked).usage
        assert usage.cache_read_input_tokens > 20 * usage.input_tokens


@pytest.mark.parametrize(("at_once", "seed"), [(1, 1), (8, 2)])
def test_predictions_hold_under_eviction(start, engine, at_once, seed):
    router = start(JsonRouter(engine))
    accuracy = measure_accuracy(router, calls=1000, conversations=70, at_once=at_once, seed=seed)
    print(f"\nvLLM, {at_once} at once: {accuracy}")
    assert accuracy.evicted >= 0.05 * accuracy.calls
    assert accuracy.close >= 0.95 * accuracy.calls


def test_doctor_names_the_flags(start, tmp_path):
    """With vLLM's default of an API server for each rank, all on one port."""
    flags = "--data-parallel-size 2 --no-enable-prefix-caching"
    router = start(JsonRouter(start(VllmServer(tmp_path, flags))))
    assert [rank["kv_capacity_tokens"] for rank in router.state()["workers"]] == [RANK_TOKENS] * 2
    for _ in range(5):
        assert router.post(chat("once more " * 300, max_tokens=1)).status == 200
    found = warmpath("doctor", router).stdout
    print(f"\n{found}")
    assert "with --enable-prefix-caching" in found
    assert "with --enable-prompt-tokens-details" in found
