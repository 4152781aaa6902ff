import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.models import REAL_MODEL
from tests.support.worker import Worker


@pytest.mark.hub
def test_greedy_answers_equal_those_of_transformers():
    torch.set_num_threads(1)  # its threads spin, which is slow on a busy machine
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    flags = {"device": "cpu", "kv_cache_tokens": 1024}
    with Worker(REAL_MODEL, variant="release", **flags) as worker:
        messages, finishes = [], []
        for question in [
            "What is the capital of France?",
            "Write 'café' with an emoji, then a poem.",
        ]:
            messages.append({"role": "user", "content": question})
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
            length = prompt["input_ids"].shape[1]
            want = model.generate(**prompt, do_sample=False, max_new_tokens=16)[0, length:]

            reply = worker.client().chat.completions.create(
                model="test", messages=messages, temperature=0, max_tokens=16
            )
            text = reply.choices[0].message.content
            assert text == tokenizer.decode(want, skip_special_tokens=True)
            assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (length, len(want))
            messages.append({"role": "assistant", "content": text})
            finishes.append(reply.choices[0].finish_reason)
        assert finishes == ["stop", "length"]
        assert reply.usage.prompt_tokens_details.cached_tokens >= 32

        options = {"model": "test", "max_tokens": 16, "extra_body": {"temperature": 0}}
        message = worker.anthropic().messages.create(messages=messages[:-1], **options)
        assert message.content[0].text == text
        assert message.usage.cache_read_input_tokens == (length - 1) // 16 * 16
        begun, rest = messages[1]["content"].split(" is", 1)
        turns = [messages[0], {"role": "assistant", "content": begun}]
        assert (
            worker.anthropic().messages.create(messages=turns, **options).content[0].text
            == f" is{rest}"
        )
