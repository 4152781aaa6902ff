"""The cpu back end's speed beside `transformers` in float32, and llama.cpp if given.

    make build/tests/worker/model/backend_probe
    .venv/bin/python -m bench.compare.cpu [--llama-cpp DIR]

Each engine prefills a batch of random prompts and then decodes from them, on the same threads.
They take turns, and each figure is the best of the rounds. DIR holds `llama-batched-bench`. A
llama.cpp built without AVX, as conda-forge's is, has no vector code for bf16: give it
`--gguf-type F32`.
"""

import argparse
import json
import os
import random
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

from bench.compare.gguf_file import write_gguf

PROBE = Path(__file__).resolve().parents[2] / "build/tests/worker/model/backend_probe"
PAGE_TOKENS = 16
STEP_TOKENS = 2048
DECODES = 16


class Case(NamedTuple):
    batch: int
    prompt: int


class Seconds(NamedTuple):
    prefill: float
    decode: float


def time_warmpath(folder: Path, device: str, threads: int, prompts: list[list[int]]) -> Seconds:
    length = len(prompts[0])
    pages = (length + DECODES) // PAGE_TOKENS + 1

    def span(row: int, cached: int, tokens: list[int]) -> str:
        end = cached + len(tokens)
        table = range(row * pages, row * pages + (end - 1) // PAGE_TOKENS + 1)
        return " ".join(
            map(str, ["span", int(end >= length), cached, len(tokens), *tokens, *table])
        )

    chunk = STEP_TOKENS // len(prompts)
    prefills = [
        [span(row, start, prompt[start : start + chunk]) for row, prompt in enumerate(prompts)]
        for start in range(0, length, chunk)
    ]
    decodes = [
        [span(row, length + turn, prompt[:1]) for row, prompt in enumerate(prompts)]
        for turn in range(DECODES)
    ]
    # The first step is a warm-up, as the other engines get.
    steps = [decodes[0], *prefills, *decodes]
    output = subprocess.run(
        [str(PROBE), str(folder), device, str(len(prompts) * pages), "0", str(threads)],
        input="".join(" ".join(step) + " step\n" for step in steps).encode(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout

    seconds, offset = [], 0
    for step in steps:
        seconds.append(struct.unpack_from("q", output, offset)[0] / 1e6)
        offset += 8 + 4 * sum(line.startswith("span 1") for line in step)
    return Seconds(sum(seconds[1:-DECODES]), sum(seconds[-DECODES:]))


def time_transformers(model: Any, prompts: list[list[int]]) -> Seconds:
    with torch.inference_mode():
        model(torch.tensor([prompts[0][:1]]))
        start = time.perf_counter()
        output = model(torch.tensor(prompts), logits_to_keep=1)
        prefilled = time.perf_counter()
        for _ in range(DECODES):
            output = model(output.logits.argmax(-1), cache=output.cache)
        return Seconds(prefilled - start, time.perf_counter() - prefilled)


def time_llama_cpp(programs: Path, model: Path, threads: int, prompts: list[list[int]]) -> Seconds:
    batch, length = len(prompts), len(prompts[0])
    options = {
        "--model": model,
        "--threads": threads,
        "--ctx-size": batch * (length + DECODES),
        "-npp": length,
        "-ntg": DECODES,
        "-npl": batch,
        "--output-format": "jsonl",
    }
    command = [programs / "llama-batched-bench", *(w for pair in options.items() for w in pair)]
    # It prints from a logging thread, and on a busy machine may exit before that has run.
    for _ in range(3):
        output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        for line in output.stdout.splitlines():
            if line.startswith("{"):
                result = json.loads(line)
                return Seconds(result["t_pp"], result["t_tg"])
    raise RuntimeError(f"llama-batched-bench printed no result:\n{output.stderr}")


def compare(
    engines: dict[str, Callable[[list[list[int]]], Seconds]],
    cases: list[Case],
    vocab_size: int,
    rounds: int,
) -> None:
    print("| Tokens a second | Batch | Prompt |", " | ".join(engines), "|")
    print("|---" * (3 + len(engines)) + "|")
    for case in cases:
        prompts = [random.choices(range(vocab_size), k=case.prompt) for _ in range(case.batch)]
        runs = [[engine(prompts) for engine in engines.values()] for _ in range(rounds)]
        for phase, tokens in ("prefill", case.prompt), ("decode", DECODES):
            best = [min(getattr(run, phase) for run in own) for own in zip(*runs, strict=True)]
            rates = " | ".join(f"{case.batch * tokens / seconds:,.0f}" for seconds in best)
            print(f"| {phase} | {case.batch} | {case.prompt} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu", help="cpu:1 and cpu:2 use slower kernels")
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR")
    parser.add_argument("--gguf-type", choices=["BF16", "F16", "F32"], default="BF16")
    parser.add_argument(
        "--cases",
        nargs="+",
        metavar="BATCHxPROMPT",
        type=lambda text: Case(*map(int, text.split("x"))),
        default=[Case(1, 32), Case(1, 512), Case(1, 2048), Case(8, 128), Case(32, 32)],
    )
    args = parser.parse_args()

    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(
            snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors"])
        )
    random.seed(0)
    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    engines: dict[str, Callable[[list[list[int]]], Seconds]] = {
        "Warmpath": lambda prompts: time_warmpath(folder, args.device, args.threads, prompts),
        "transformers": lambda prompts: time_transformers(model, prompts),
    }
    with tempfile.TemporaryDirectory() as scratch:
        if args.llama_cpp:
            file = Path(scratch, "model.gguf")
            write_gguf(file, model, matrix_type=args.gguf_type)
            engines["llama.cpp"] = lambda prompts: time_llama_cpp(
                args.llama_cpp, file, args.threads, prompts
            )
        print(f"{args.model}, {args.threads} threads\n")
        compare(engines, args.cases, model.config.vocab_size, args.rounds)


if __name__ == "__main__":
    main()
