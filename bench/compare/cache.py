"""What the worker's cache saves: first-token time from each tier, and the work of a stampede.

    .venv/bin/python bench/compare/cache.py [--device timing --tokens 32768 --host-cache-mib 16384]

Prompts are random token ids, and each time is the median of the rounds.
"""

import argparse
import json
import random
import re
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

WORKER = Path(__file__).resolve().parents[2] / "build/warmpath-worker"
SUFFIX_TOKENS = 16
STAMPEDE_REQUESTS = 16


class Outcome(NamedTuple):
    seconds: float
    computed_tokens: int


@contextmanager
def worker(*flags: str) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [str(WORKER), f"--listen={address}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = []
            for line in process.stderr or []:
                log.append(line)
                if re.search(f"serving .* at http://{address}", line):
                    break
            else:
                raise SystemExit("".join(log))
            yield f"http://{address}"
        finally:
            process.terminate()


def random_tokens(count: int) -> list[int]:
    return random.choices(range(256), k=count)


def ask(url: str, prefix: list[int]) -> Outcome:
    """Asks for one token after the prefix and a new suffix."""
    body = json.dumps({"prompt": prefix + random_tokens(SUFFIX_TOKENS), "max_tokens": 1}).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"{url}/v1/completions", body) as reply:
        usage = json.load(reply)["usage"]
    computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return Outcome(time.perf_counter() - start, computed)


def stampede(url: str, prefix: list[int]) -> Outcome:
    start = time.perf_counter()
    with ThreadPoolExecutor(STAMPEDE_REQUESTS) as pool:
        outcomes = list(pool.map(lambda _: ask(url, prefix), range(STAMPEDE_REQUESTS)))
    return Outcome(time.perf_counter() - start, sum(each.computed_tokens for each in outcomes))


def after_eviction(url: str, prefix: list[int]) -> Outcome:
    ask(url, random_tokens(len(prefix) * 5 // 4))
    return ask(url, prefix)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=2048, help="in the shared prefix")
    parser.add_argument("--host-cache-mib", type=int, default=512, help="room for three prefixes")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    # With LRU, a prompt that fills the pool is sure to push the whole prefix out.
    pool_tokens = args.tokens * 5 // 4 + 2 * SUFFIX_TOKENS
    flags = [f"--device={args.device}", f"--kv-cache-tokens={pool_tokens}", "--eviction=lru"]
    if args.device != "timing":
        flags.append(f"--model={args.model}")
    random.seed(0)
    rows: dict[str, list[Outcome]] = defaultdict(list)
    with (
        worker(*flags, f"--host-cache-mib={args.host_cache_mib}") as tiered,
        worker(*flags, "--host-cache-mib=0") as plain,
    ):
        for _ in range(args.rounds):
            prefix = random_tokens(args.tokens)
            rows["cold"].append(ask(tiered, prefix))
            rows["on the device"].append(ask(tiered, prefix))
            rows["evicted, with a host tier"].append(after_eviction(tiered, prefix))
            rows[f"cold, {STAMPEDE_REQUESTS} requests at once"].append(stampede(plain, prefix))
            rows["evicted, with no host tier"].append(after_eviction(plain, prefix))

    print("| The prefix is | First token, ms | Tokens computed |\n|---|---|---|")
    for name, outcomes in rows.items():
        milliseconds = 1000 * median(each.seconds for each in outcomes)
        computed = median(each.computed_tokens for each in outcomes)
        print(f"| {name} | {milliseconds:,.0f} | {computed:,.0f} |")


if __name__ == "__main__":
    main()
