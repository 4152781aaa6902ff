"""The cuda back end beside cuDNN, FlashAttention-2 and `transformers`, on a Llama-8B shape.

    make
    python -m bench.compare.gpu [--part NAME]...

`kernels` runs `warmpath-bench kernels` and adds the baselines for its attention rows. `requests`
times a worker over HTTP. `fleet` puts a router before four workers of a 1B shape, all on the one
card. It needs an 80 GB card, a PyTorch built for CUDA, and 16 GB under TMPDIR for seeded weights.
"""

import argparse
import contextlib
import functools
import http.client
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForCausalLM

from tests.support.models import model_config, tensor_shapes, write_tensors
from tests.support.programs import program
from tests.support.router import Router
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker

HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
SHAPE_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
SHAPE_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
PROMPT, SUFFIX, SHORT_PROMPT = 8192, 64, 3110
CONTEXT, DECODES, BATCH = 2048, 256, 64
POOL_TOKENS = 20 * PROMPT
PAGE = 16
RUNS = 5
REST_S = 0.2  # lets the card cool, since it slows down under a sustained load


def time_kernel_us(run: Callable[[], object]) -> float:
    """As `warmpath-bench kernels` does it: the median of 21, with L2 overwritten before each."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    run()
    torch.cuda.synchronize()
    time.sleep(REST_S)
    runs = []
    for _ in range(21):
        flush.zero_()
        start.record()
        run()
        end.record()
        end.synchronize()
        runs.append(start.elapsed_time(end) * 1000)
    return statistics.median(runs)


def time_attention_us(backend: SDPBackend, sequences: int, fresh: int, cached: int) -> float:
    """On contiguous KV. A suffix runs unmasked, and also with each group's heads as rows."""
    normal = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    k, v = (normal(sequences, KV_HEADS, cached + fresh, HEAD_DIM) for _ in range(2))
    q = normal(sequences, HEADS, fresh, HEAD_DIM)
    forms = [q, q.view(sequences, KV_HEADS, -1, HEAD_DIM)] if cached else [q]
    attend = functools.partial(scaled_dot_product_attention, is_causal=not cached, enable_gqa=True)
    with sdpa_kernel(backend):
        return min(time_kernel_us(functools.partial(attend, form, k, v)) for form in forms)


def compare_kernels(variant: str) -> None:
    command = [program("warmpath-bench", variant), "kernels"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    attention, steps = output.split("\n\n", 1)
    head, rule, *rows = attention.splitlines()
    print(f"{head} cuDNN, us | FlashAttention-2, us | Speed-up |\n{rule}---|---|---|")
    for row in rows:
        sequences, fresh, cached, _, ours, *_ = row.strip("|").split("|")
        cudnn, flash = (
            time_attention_us(backend, int(sequences), int(fresh), int(cached))
            for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)
        )
        print(f"{row} {cudnn:.1f} | {flash:.1f} | {min(cudnn, flash) / float(ours):.2f} |")
    print(f"\n{steps}")


def write_model(folder: Path, shape: dict[str, int]) -> None:
    config = model_config(
        "llama",
        **shape,
        vocab_size=128256,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=131072,
        rope_theta=5e5,
    )
    config["eos_token_id"] = write_tokenizer(folder, "llama", config["vocab_size"])["eos"]
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    tensors = {}
    for name, sizes in tensor_shapes(config):
        values = torch.randn(sizes, device="cuda")
        tensors[name] = (values * sizes[-1] ** -0.5 + ("norm" in name)).bfloat16()
    write_tensors(folder, tensors)
    tensors.clear()
    torch.cuda.empty_cache()


class Client:
    """Sends text, made of words that are one token each, and checks what the worker counted."""

    def __init__(self, worker: Any, folder: Path) -> None:
        self.port: int = worker.port
        vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
        self.vocab = [f" {token[1:]}" for token in vocab if re.fullmatch("Ġ[a-z]+", token)]

    def prompt(self, tokens: int) -> list[str]:
        """The first stands for BOS."""
        return ["", *random.choices(self.vocab, k=tokens - 1)]

    def with_new_end(self, words: list[str]) -> list[str]:
        return words[:-SUFFIX] + random.choices(self.vocab, k=SUFFIX)

    def seconds(self, words: list[str], cached: int, outputs: int = 1) -> float:
        """From before the connection is made to the end of the stream."""
        request = {"prompt": "".join(words), "max_tokens": outputs, "temperature": 0}
        request |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        body = json.dumps(request).encode()
        start = time.perf_counter()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", "/v1/completions", body)
            events = connection.getresponse().read()
            seconds = time.perf_counter() - start
        usage = json.loads(events.split(b"data: ")[-2])["usage"]
        counted = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
        if (*counted, usage["completion_tokens"]) != (len(words), cached, outputs):
            raise RuntimeError(f"{len(words)} tokens, {cached} of them cached, gave {usage}")
        return seconds

    def first_token_ms(self, prompts: list[list[str]], cached: int) -> float:
        runs = []
        for words in prompts:
            time.sleep(REST_S)
            runs.append(self.seconds(words, cached) * 1000)
        return statistics.median(runs)

    def decode_rate(self, batch: int) -> float:
        """The prompts are cached beforehand, and the mean context is CONTEXT."""
        length = CONTEXT - DECODES // 2
        prompts = [self.prompt(length) for _ in range(batch)]
        for words in prompts:
            self.seconds(words, 0)
        with ThreadPoolExecutor(batch) as threads:
            start = time.perf_counter()
            list(threads.map(lambda words: self.seconds(words, length - PAGE, DECODES), prompts))
            return batch * DECODES / (time.perf_counter() - start)


def time_worker(folder: Path, variant: str) -> list[float]:
    flags = {"kv_cache_tokens": POOL_TOKENS, "host_cache_mib": 16384, "eviction": "lru"}
    with Worker(folder, variant=variant, device="cuda", **flags) as worker:
        client = Client(worker, folder)
        rates = [client.decode_rate(1), client.decode_rate(BATCH)]
        prompts = [client.prompt(PROMPT) for _ in range(RUNS)]
        cold = client.first_token_ms(prompts, 0)
        warm = client.first_token_ms(list(map(client.with_new_end, prompts)), PROMPT - SUFFIX)
        short_prompt = client.prompt(SHORT_PROMPT)
        client.seconds(short_prompt, 0)
        short = client.first_token_ms([short_prompt] * RUNS, SHORT_PROMPT // PAGE * PAGE)

        for _ in range(POOL_TOKENS // PROMPT):
            client.seconds(client.prompt(PROMPT), 0)
        host = client.first_token_ms(list(map(client.with_new_end, prompts)), PROMPT - SUFFIX)
        if worker.metric("host_cached_tokens_total") != RUNS * (PROMPT - SUFFIX):
            raise RuntimeError("the prompts did not come from the host tier")
        return [cold, warm, host, short, *rates]


@torch.inference_mode()
def time_step_ms(model: Any, batch: int, fresh: int, cached: int) -> float:
    tokens = torch.randint(1000, (batch, cached + fresh), device=model.device)
    cache = None
    if cached:
        cache = model(tokens[:1, :cached], logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(batch)
    runs = []
    for _ in range(1 + RUNS):
        time.sleep(REST_S if fresh > 1 else 0)
        start = time.perf_counter()
        model(tokens[:, cached:], past_key_values=cache, logits_to_keep=1).logits.argmax(-1).cpu()
        runs.append((time.perf_counter() - start) * 1000)
        if cache:
            cache.crop(-fresh)
    return statistics.median(runs[1:])


def time_transformers(folder: Path) -> list[float | None]:
    """Forward passes alone, with no HTTP and no tokenizer. It has no host tier."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, device_map="cuda")
    return [
        time_step_ms(model, 1, PROMPT, 0),
        time_step_ms(model, 1, SUFFIX, PROMPT - SUFFIX),
        None,
        time_step_ms(model, 1, SHORT_PROMPT % PAGE, SHORT_PROMPT // PAGE * PAGE),
        *(batch * 1000 / time_step_ms(model, batch, 1, CONTEXT - 1) for batch in (1, BATCH)),
    ]


def compare_requests(variant: str) -> None:
    names = [
        f"First token, {PROMPT:,} tokens cold, ms",
        f"All but {SUFFIX} cached on the GPU, ms",
        f"All but {SUFFIX} cached in the host tier, ms",
        f"First token, {SHORT_PROMPT:,} tokens cached, ms",
        "Decode, one request of 2K, tokens a second",
        f"Decode, {BATCH} requests of 2K, tokens a second",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch), SHAPE_8B)
        columns = time_worker(Path(scratch), variant), time_transformers(Path(scratch))
    print("| Work | Warmpath, over HTTP | transformers |\n|---|---|---|")
    for name, ours, theirs in zip(names, *columns, strict=True):
        print(f"| {name} | {ours:,.1f} | {f'{theirs:,.1f}' if theirs else '-'} |")
    print(flush=True)


def compare_policies(variant: str) -> None:
    burst = [program("warmpath-bench", variant), "burst", "--workers=4", "--duration=20s"]
    with tempfile.TemporaryDirectory() as scratch:
        write_model(Path(scratch), SHAPE_1B)
        for policy in "cache-aware", "round-robin":
            with contextlib.ExitStack() as running:  # new workers, so that no cache is warm
                workers = [
                    running.enter_context(Worker(scratch, variant=variant, device="cuda"))
                    for _ in range(4)
                ]
                router = running.enter_context(Router(*workers, variant=variant, policy=policy))
                for seed, load in (1, 3), (2, 1):
                    options = ["--workload=documents", f"--seed={seed}", f"--load={load}"]
                    subprocess.run(
                        [*burst, *options, f"--target={policy}={router.url}"], check=True
                    )


def main() -> None:
    parts = {"kernels": compare_kernels, "requests": compare_requests, "fleet": compare_policies}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument(
        "--variant", default="release", help="unpacked: what `make test-gpu BUNDLE=...` left"
    )
    args = parser.parse_args()
    random.seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n", flush=True)
    for part in args.part or parts:
        parts[part](args.variant)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
