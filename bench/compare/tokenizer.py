"""Times Warmpath's tokenizer and the `tokenizers` package side by side, on one thread.

    make build/tests/worker/text/text_probe
    .venv/bin/python bench/compare/tokenizer.py [MODEL]

Each figure is the least CPU time of a few runs. Ours starts with an empty word cache and works out
offsets; `tokenizers` keeps its cache and uses its fastest call, which leaves offsets out.
"""

import argparse
import json
import os
import random
import string
import subprocess
import sysconfig
import time
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

PROBE = Path(__file__).resolve().parents[2] / "build/tests/worker/text/text_probe"
MEGABYTE = 1_000_000
RUNS = 3


def sample_texts() -> dict[str, str]:
    """At most a megabyte each. The prose and the code are Python's own."""
    rng = random.Random(1)
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    ideographs = [chr(code) for code in range(0x4E00, 0x5A00)] + ["，", "。"] * 150
    letters = "".join(rng.choices(string.ascii_lowercase, k=MEGABYTE))
    texts = {
        "prose": "".join(topics.values()),
        "code": "".join(module.read_text() for module in modules),
        "random CJK": "".join(rng.choices(ideographs, k=MEGABYTE // 3)),
        "no spaces, a tenth": letters[: MEGABYTE // 10],
        "no spaces": letters,
        "spaces": " " * MEGABYTE,
        "digits": "".join(rng.choices(string.digits, k=MEGABYTE)),
    }
    return {name: text.encode()[:MEGABYTE].decode(errors="ignore") for name, text in texts.items()}


def time_ours(folder: str, text: str) -> tuple[float, list[int]]:
    requests = [{"encode": text}] + [{"time": text}] * RUNS
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.check_output([PROBE, folder], input=lines, text=True)
    encoded, *timed = (json.loads(line) for line in output.splitlines())
    return min(run["seconds"] for run in timed), encoded["ids"]


def time_theirs(tokenizer: Tokenizer, text: str) -> tuple[float, list[int]]:
    seconds = []
    for _ in range(RUNS):
        start = time.process_time()
        (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
        seconds.append(time.process_time() - start)
    return min(seconds), encoding.ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder"
    )
    folder = parser.parse_args().model
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json"])
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer

    print(f"{'text':20}{'bytes':>9}{'tokens':>9}{'warmpath':>14}{'tokenizers':>14}{'ratio':>8}")
    for name, text in sample_texts().items():
        ours, our_ids = time_ours(folder, text)
        theirs, their_ids = time_theirs(tokenizer, text)
        if our_ids != their_ids:
            raise SystemExit(f"the tokens of {name!r} differ")
        size = len(text.encode())
        rates = "".join(f"{size / seconds / MEGABYTE:9.1f} MB/s" for seconds in (ours, theirs))
        print(f"{name:20}{size:9}{len(our_ids):9}{rates}{theirs / ours:7.1f}x")


if __name__ == "__main__":
    main()
