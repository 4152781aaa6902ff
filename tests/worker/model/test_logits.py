"""A back end's logits against those of `transformers` in float32, however the tokens are run.

TEST_DEVICE names the back end: cpu, or cuda.
"""

import os
import random
import subprocess

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.models import FAMILIES, REAL_MODEL, write_model
from tests.support.programs import ROOT, program

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
# The norm of a token's error over the norm of its logits. cuda keeps activations and KV in bf16.
TOLERANCE = {"cpu": 1e-4, "cuda": 3e-2}[DEVICE]
# Thirty layers add up more rounding than the seeded models' two.
REAL_TOLERANCE = {"cpu": 1e-4, "cuda": 1e-1}[DEVICE]
PAGE = 16
cpu_only = pytest.mark.skipif(DEVICE != "cpu", reason="about the cpu back end's kernels")


class Script:
    """Steps for the probe, and which prefix each set of logits is for."""

    def __init__(self):
        self.lines, self.steps, self.pending = [], [], []
        self.pool_pages = self.host_pages = 0

    def pages(self, tokens):
        first = self.pool_pages
        self.pool_pages += -(-len(tokens) // PAGE)
        return list(range(first, self.pool_pages))

    def span(self, tokens, pages, start, end, logits=True):
        numbers = [2 * logits, start, end - start, *tokens[start:end], *pages[: -(-end // PAGE)]]
        self.lines.append(f"span {' '.join(map(str, numbers))}")
        if logits:
            self.pending.append((tuple(tokens), end))

    def step(self):
        self.lines.append("step")
        self.steps.append(self.pending)
        self.pending = []

    def chunks(self, tokens, pages, *edges):
        for start, end in zip(edges, edges[1:], strict=False):
            self.span(tokens, pages, start, end)
            self.step()

    def copy(self, pages, host_pages, to_host):
        self.host_pages = max(self.host_pages, max(host_pages) + 1)
        for page, host_page in zip(pages, host_pages, strict=True):
            self.lines.append(f"copy {int(to_host)} {page} {host_page}")

    def wait(self):
        self.lines.append("wait")


def whole(script, tokens):
    script.chunks(tokens, script.pages(tokens), 0, len(tokens))


def chunked(script, tokens):
    """Sizes on both sides of a page, a vector and a tile, and then decoding."""
    edges = [0, 1, 3, 6, 11, 23, 36, 52, 69, 134, *range(len(tokens) - 3, len(tokens) + 1)]
    script.chunks(tokens, script.pages(tokens), *edges)


def over_shared_prefix(script, tokens):
    shared = 5 * PAGE
    pages = script.pages(tokens)
    script.span(tokens, pages, 0, shared, logits=False)
    script.step()
    fork = tokens[:shared] + tokens[:-41:-1]
    script.span(fork, pages[:5] + script.pages(fork[shared:]), shared, len(fork))
    script.span(tokens, pages, shared, len(tokens))
    script.step()


def batched(script, tokens):
    """Prompts of many lengths together, then decodes beside a prefill."""
    sequences = [(tokens[i:], script.pages(tokens), n) for i, n in enumerate([1, 16, 17, 47, 100])]
    for text, pages, length in sequences:
        script.span(text, pages, 0, length)
    script.step()
    late = script.pages(tokens)
    for turn in range(3):
        for text, pages, length in sequences:
            script.span(text, pages, length + turn, length + turn + 1)
        if turn < 2:
            script.span(tokens, late, 30 * turn, 30 * turn + 30, logits=turn == 1)
        script.step()


def scattered(script, tokens):
    """Pages out of order, which still hold another sequence's KV."""
    pages = script.pages(tokens)
    script.span(tokens[::-1], pages, 0, len(tokens), logits=False)
    script.step()
    random.Random(1).shuffle(pages)
    script.chunks(tokens, pages, 0, 37, 38, len(tokens) - 1, len(tokens))


def through_host_tier(script, tokens):
    """Out to the host, overwritten in the pool, and back into other pages."""
    pages, host_pages = script.pages(tokens), [5, 0, 3, 1, 6, 2]
    kept = PAGE * len(host_pages)
    script.chunks(tokens, pages, 0, kept)
    script.copy(pages[:6], host_pages, to_host=True)
    script.wait()
    script.chunks(tokens[::-1], pages, 0, kept)
    pages.reverse()
    script.copy(pages[:6], host_pages, to_host=False)
    script.wait()
    script.chunks(tokens, pages, kept, kept + 20, kept + 21)


WAYS = [whole, chunked, over_shared_prefix, batched, scattered, through_host_tier]


def reference_model(folder):
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    return model


def expected_logits(model, script):
    ends = {}
    for step in script.steps:
        for tokens, end in step:
            ends.setdefault(tokens, set()).add(end)
    expected = {}
    with torch.inference_mode():
        for tokens, wanted in ends.items():
            kept = torch.tensor(sorted(wanted)) - 1
            logits = model(torch.tensor([tokens[: max(wanted)]]), logits_to_keep=kept).logits[0]
            expected |= {(tokens, int(i) + 1): row for i, row in zip(kept, logits, strict=True)}
    return expected


def check(folder, script, device=DEVICE, threads=3, variant=None, tolerance=TOLERANCE):
    probe = program("tests/worker/model/backend_probe", variant)
    run = subprocess.run(
        [probe, folder, device, str(script.pool_pages), str(script.host_pages), str(threads)],
        input="\n".join(script.lines).encode(),
        capture_output=True,
    )
    if run.returncode == 3:
        pytest.skip("this processor has fewer sets of kernels")
    assert run.returncode == 0, run.stderr.decode()

    expected = expected_logits(reference_model(folder), script)
    offset, worst = 0, 0.0
    for number, step in enumerate(script.steps):
        offset += 8
        for tokens, end in step:
            want = expected[tokens, end].numpy()
            sampled = np.frombuffer(run.stdout, np.int32, 1, offset)[0]
            got = np.frombuffer(run.stdout, np.float32, len(want), offset + 4)
            offset += 4 + got.nbytes
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            assert error <= tolerance, f"step {number}, after {end} tokens"  # NaN fails
            assert got[sampled] == got.max()
            worst = max(worst, error)
    assert offset == len(run.stdout) and expected
    print(f"worst relative error {worst:.1e}")


def script_of(ways, tokens):
    script = Script()
    for way in ways:
        way(script, tokens)
    return script


def random_tokens(count, vocab_size=500):
    return random.Random(count).choices(range(vocab_size), k=count)


def yarn(**settings):
    return {"rope_type": "yarn", "original_max_position_embeddings": 256, **settings}


LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
VARIANTS = {
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen3-biases": ("qwen3", {"attention_bias": True, "head_dim": 64}),
    "sharded-f16": ("qwen2", {"shards": 3, "dtype": "float16"}),
    "f32": ("qwen3", {"dtype": "float32"}),
    "no-groups": ("llama", {"num_key_value_heads": 4, "head_dim": 128}),
    "groups-of-7": (
        "qwen2",
        {"hidden_size": 448, "num_attention_heads": 7, "num_key_value_heads": 1},
    ),
    "old-theta": ("qwen2", {"rope_theta": 1e6, "rope_scaling": None, "sliding_window": 32}),
    "old-linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
    "old-llama3": ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE}),
    "llama3": ("llama", {"rope_parameters": {"rope_theta": 5e5, **LLAMA3_ROPE}}),
    "dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "old-yarn": ("qwen2", {"rope_theta": 1e6, "rope_scaling": yarn(factor=16.0)}),
    "yarn-ramp": ("qwen3", {"rope_parameters": yarn(factor=16.0, beta_fast=8, truncate=False)}),
    "yarn-mscale": (
        "llama",
        {"rope_parameters": yarn(factor=16.0, mscale=1.0, mscale_all_dim=0.5)},
    ),
    "yarn-scale": ("llama", {"rope_parameters": yarn(factor=16.0, attention_factor=0.8)}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_way_of_running_agrees(tmp_path, family):
    check(write_model(tmp_path, family), script_of(WAYS, random_tokens(150)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    family, settings = VARIANTS[variant]
    check(write_model(tmp_path, family, **settings), script_of([chunked], random_tokens(150)))


def test_folder_that_transformers_saved(tmp_path):
    first = write_model(tmp_path / "first", "qwen3", tokenizer=True)
    reference_model(first).save_pretrained(tmp_path / "saved", max_shard_size="2MB")
    tokens = AutoTokenizer.from_pretrained(first).encode("Saved in shards, by the library itself.")
    check(tmp_path / "saved", script_of([whole], tokens))


def test_long_prompt_and_wide_batch(tmp_path):
    script, tokens = Script(), random_tokens(1400)
    pages = script.pages(tokens)
    script.chunks(tokens, pages, 0, 1300, 1301, 1303, 1330)
    script.span(tokens, pages, 1330, 1331)
    script.span(tokens, script.pages(tokens[:2]), 0, 2)
    script.step()
    for length in range(1, 71):
        script.span(tokens, script.pages(tokens[: 1 + length % 20]), 0, 1 + length % 20)
    script.step()
    check(write_model(tmp_path, "llama"), script)


def test_decodes_that_share_a_long_prefix(tmp_path):
    """Two families take turns in the batch. On cuda, each reads its prefix once."""
    script, shared, forks = Script(), 80 * PAGE, []
    for family in range(2):
        tokens = random_tokens(shared + 40 + family)
        pages = script.pages(tokens[:shared])
        script.span(tokens, pages, 0, shared, logits=False)
        script.step()
        for length in range(shared + 1, shared + 21):
            own = pages + script.pages(tokens[shared:])
            script.span(tokens, own, shared, length, logits=False)
            forks.append((length, tokens, own))
        script.step()
    for length, tokens, pages in sorted(forks):
        script.span(tokens, pages, length, length + 1)
    script.step()
    check(write_model(tmp_path, "llama"), script)


@cpu_only
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("kernels", range(3))
def test_every_instruction_set_at_awkward_sizes(tmp_path, kernels, dtype):
    sizes = {"hidden_size": 99, "intermediate_size": 811, "vocab_size": 503, "head_dim": 74}
    heads = {"num_attention_heads": 5, "num_key_value_heads": 1, "attention_bias": True}
    folder = write_model(tmp_path, "qwen3", dtype=dtype, **sizes, **heads)
    check(folder, script_of([chunked], random_tokens(150)), f"cpu:{kernels}")


@pytest.mark.hub
def test_real_model():
    folder = snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"])
    tokens = AutoTokenizer.from_pretrained(folder).encode((ROOT / "LICENSE").read_text())
    script = script_of(WAYS, tokens[:150])
    script.chunks(tokens, script.pages(tokens), 0, 1100, 1101)
    check(folder, script, threads=0, variant="release", tolerance=REAL_TOLERANCE)
