"""The router in front of llama.cpp's own server."""

import os
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from bench.compare.gguf_file import write_gguf
from tests.support.conversations import Conversation, hit_rate, play, prose
from tests.support.models import REAL_MODEL
from tests.support.predictions import measure_accuracy
from tests.support.programs import Process, free_port, wait_until
from tests.support.router import Router, chat
from tests.support.stock import warmpath


class LlamaServer(Process):
    def __init__(self, model, flags):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        common = f"--host 127.0.0.1 --port {port} --alias m --threads 1 --ctx-size 8192"
        super().__init__(os.environ["LLAMA_SERVER"], "--model", model, *f"{common} {flags}".split())
        self.wait_for(f"{self.url}/health")


@pytest.fixture(scope="module")
def real_model(tmp_path_factory):
    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL)
    path = tmp_path_factory.mktemp("real") / "model.gguf"
    return write_gguf(path, model, AutoTokenizer.from_pretrained(REAL_MODEL))


@pytest.fixture(scope="module")
def tiny_server(tmp_path_factory):
    """The real tokenizer and template on one random layer, whose KV takes 256 bytes a token."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.from_pretrained(REAL_MODEL, **sizes, **heads)
    )
    path = tmp_path_factory.mktemp("tiny") / "model.gguf"
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    write_gguf(path, model, tokenizer)
    # Random tokens would not be UTF-8, which the server refuses to send.
    one_word = f"--temp 0 --logit-bias {tokenizer.encode(' river')[0]}+100"
    return lambda flags: LlamaServer(path, f"--flash-attn off {one_word} {flags}")


def test_conversations_stay_and_hit(start, real_model):
    router = start(Router(*(start(LlamaServer(real_model, "--metrics")) for _ in range(2))))
    answer = router.post(chat("What is the capital of France?", temperature=0, max_tokens=12))
    assert "Paris" in answer.json["choices"][0]["message"]["content"]

    conversations = [Conversation(i, prose(random.Random(i), 1000), 60) for i in range(4)]
    play(conversations, [router], turns=4, at_once=2)
    assert all(conversation.returns == 3 for conversation in conversations)
    assert hit_rate(conversations) > 0.65

    # A stream whose client does not ask for usage is counted too.
    cached, last = router.total("cached_tokens"), conversations[0]
    router.post(chat(*last.texts, "Go on.", system=last.system, stream=True, max_tokens=2))
    assert router.total("cached_tokens") - cached >= last.last_prompt_tokens

    print(f"\n{warmpath('status', router).stdout}")
    assert warmpath("doctor", router).stdout == "No problems.\n"


def test_doctor_names_the_flags(start, tiny_server):
    forgetful = start(tiny_server("--no-cache-prompt"))
    router = start(Router(forgetful))
    play([Conversation(1, question_bytes=3000)], [router], turns=5)
    found = warmpath("doctor", router).stdout
    assert "without --no-cache-prompt" in found
    assert "with --metrics" in found

    router = start(Router(start(tiny_server("--metrics --api-key sesame"))))
    wait_until(lambda: "--worker-key-file" in warmpath("doctor", router).stdout, "the refusal")


@pytest.mark.parametrize(
    ("flags", "floor"),
    [("", 0.92), ("--parallel 1 --slot-prompt-similarity 0 --cache-ram 12", 0.83)],
)
def test_most_predictions_hold(start, tiny_server, flags, floor):
    """Which prompt a call overwrites can hang on one token, which the router does not see."""
    router = start(Router(*(start(tiny_server(f"--metrics {flags}")) for _ in range(2))))
    accuracy = measure_accuracy(router, calls=400, conversations=50)
    print(f"\nllama.cpp {flags}: {accuracy}")
    assert accuracy.evicted >= 0.05 * accuracy.calls
    assert accuracy.close >= floor * accuracy.calls
