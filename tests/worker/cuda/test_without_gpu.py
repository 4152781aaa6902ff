"""The worker where it has no GPU, whether or not it was built with the cuda back end."""

import os
import re
import subprocess

import pytest

from tests.support.models import write_model
from tests.support.programs import free_port, program
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker

NO_CARDS = {"CUDA_VISIBLE_DEVICES": ""}
LEFT_OUT = "this build has no CUDA back end"
REASON = f"(no NVIDIA driver is installed|looking for a GPU: |{LEFT_OUT})"


def servable(folder, **settings):
    write_tokenizer(folder, "qwen2", 512)
    return write_model(folder, "qwen2", **settings)


def refusal(model):
    flags = [f"--model={model}", "--device=cuda", f"--listen=127.0.0.1:{free_port()}"]
    run = subprocess.run(
        [program("warmpath-worker"), *flags],
        env={**os.environ, **NO_CARDS},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert run.returncode == 1, run.stderr
    return run.stderr


def test_no_cuda_library_is_needed_to_start():
    libraries = subprocess.check_output(["ldd", program("warmpath-worker")], text=True)
    assert "libuv" in libraries
    assert not re.search(r"libcuda|libcublas|libnv", libraries)


def test_auto_serves_from_the_cpu_and_says_why(tmp_path):
    with Worker(servable(tmp_path), device="auto", env=NO_CARDS) as worker:
        body = {"model": worker.name, "prompt": "one two", "max_tokens": 1}
        assert worker.post("/v1/completions", body)[0] == 200
        assert re.search(f"using the CPU: {REASON}", worker.output())


def test_cuda_is_refused_and_says_why(tmp_path):
    assert re.search(REASON, refusal(servable(tmp_path)))


@pytest.mark.parametrize(("setting", "value"), [("head_dim", 96), ("intermediate_size", 100)])
def test_an_unsupported_shape_is_named(tmp_path, setting, value):
    said = refusal(servable(tmp_path, **{setting: value}))
    if LEFT_OUT in said:
        pytest.skip(LEFT_OUT)
    assert f"{setting} is {value}" in said and "--device cpu" in said
