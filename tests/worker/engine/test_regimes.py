"""Caching, the host tier, chunking, batching and preemption leave a real back end's answers alone.

TEST_DEVICE names the back end: cpu, or cuda.
"""

import json
import os
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.models import FAMILIES, write_model
from tests.support.programs import program

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
# How far a chosen token's logit may be below the best in `transformers`. Logits are of unit size;
# cuda's bf16 may break a near tie either way.
SLACK = {"cpu": 1e-3, "cuda": 0.15}[DEVICE]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_regime_gives_the_greedy_answer(family, tmp_path):
    folder = write_model(tmp_path, family)
    command = [program("tests/worker/engine/device_probe"), folder, DEVICE]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout
    runs = {run["regime"]: run for run in map(json.loads, output.splitlines())}

    plain = runs["plain"]
    assert plain["hits"] == plain["preemptions"] == 0
    assert runs["cached"]["hits"] > 0 and runs["host"]["host_hits"] > 0
    assert runs["batched"]["steps"] < plain["steps"] < runs["chunked"]["steps"]
    assert runs["preempted"]["preemptions"] > 0 and runs["preempted-to-host"]["preemptions"] > 0
    if DEVICE == "cpu":
        for name, run in runs.items():
            assert run["sequences"] == plain["sequences"], name

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    count = plain["output_tokens"]
    for sequence in {tuple(sequence) for run in runs.values() for sequence in run["sequences"]}:
        tokens = torch.tensor(sequence)
        with torch.no_grad():
            logits = model(tokens[None, :-1]).logits[0, -count:]
        chosen = logits.gather(1, tokens[-count:, None])[:, 0]
        assert (logits.max(dim=1).values - chosen <= SLACK).all()
