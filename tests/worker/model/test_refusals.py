"""A model that would be computed wrongly is refused at start, by name."""

import json
import struct
import subprocess

import pytest
import torch

from tests.support.models import model_config, seeded_tensors, write_model, write_tensors
from tests.support.programs import program

TINY = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24}
UP = "model.layers.1.mlp.up_proj.weight"


def start(folder, device="cpu", pool_pages=1, script=""):
    probe = program("tests/worker/model/backend_probe")
    command = [probe, folder, device, str(pool_pages), "0", "1"]
    return subprocess.run(command, input=script, capture_output=True, text=True, errors="replace")


def assert_refused(folder, words, **options):
    run = start(folder, **options)
    assert run.returncode == 2 and words in run.stderr, run.stderr


def write_changed(folder, changes, **settings):
    """A tiny model with some tensors replaced, added, or (for None) removed."""
    write_model(folder, **TINY, **settings)
    tensors = seeded_tensors(model_config("llama", **TINY, **settings)) | changes
    write_tensors(folder, {name: value for name, value in tensors.items() if value is not None})
    return folder


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({UP: None}, f"tensor {UP} is missing"),
        ({"lm_head.weight": None}, "lm_head.weight is missing"),
        ({UP: torch.zeros(16, 24)}, "is 16 x 24, but config.json makes it 24 x 16"),
        ({UP: torch.zeros(2, 12, 16)}, "not that of a vector or a matrix"),
        ({UP: torch.zeros(24, 16, dtype=torch.int8)}, f"{UP}: dtype 'I8'"),
        ({UP: torch.zeros(24, 16, dtype=torch.float8_e4m3fn)}, "dtype 'F8_E4M3'"),
        ({"model.layers.0.self_attn.q_proj.bias": torch.zeros(16)}, "q_proj.bias is not part"),
        ({"model.layers.2.input_layernorm.weight": torch.zeros(16)}, "layers.2.input_layernorm"),
    ],
)
def test_tensors(tmp_path, changes, words):
    assert_refused(write_changed(tmp_path, changes), words)


def edit_header(data, edit):
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    edit(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + length :]


def shifted(by):
    def edit(header):
        header[UP]["data_offsets"] = [
            a + b for a, b in zip(header[UP]["data_offsets"], by, strict=True)
        ]

    return lambda data: edit_header(data, edit)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:100], "truncated inside its header"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"more", "4 bytes follow the last tensor"),
        (lambda data: b"<html>Not found</html>", "not a safetensors file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:8] + b"?" + data[9:], "invalid JSON"),
        (shifted([-2, -2]), "overlaps"),
        (shifted([0, 2]), "do not fit its shape"),
    ],
)
def test_damaged_file(tmp_path, damage, words):
    file = write_model(tmp_path, **TINY) / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    assert_refused(tmp_path, words)


def test_missing_files(tmp_path):
    assert_refused(tmp_path, "config.json")
    first, second = sorted(write_model(tmp_path, shards=2, **TINY).glob("*.safetensors"))
    second.write_bytes(first.read_bytes())
    assert_refused(tmp_path, "is stored twice")
    second.unlink()
    assert_refused(tmp_path, second.name)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert_refused(tmp_path, "other weight formats are not supported")


def test_unknown_device_and_oversized_pool(tmp_path):
    write_model(tmp_path, **TINY)
    assert_refused(tmp_path, "unknown device 'tpu'", device="tpu")
    assert_refused(tmp_path, "--kv-cache-tokens", pool_pages=2**31 - 1)


def test_nan_logits_fail_the_step(tmp_path):
    write_changed(tmp_path, {"model.norm.weight": torch.full([16], torch.nan)})
    assert_refused(tmp_path, "NaN", script="span 1 0 1 5 0 step")


def test_harmless_oddities_change_no_logit(tmp_path):
    def logits(folder):
        probe = [program("tests/worker/model/backend_probe"), folder, "cpu", "1", "0", "1"]
        script = b"span 2 0 2 5 6 0 step"
        return subprocess.run(probe, input=script, capture_output=True, check=True).stdout[8:]

    plain = write_model(tmp_path / "plain", **TINY)
    odd = write_changed(
        tmp_path / "odd", {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(2)}
    )
    # A stored output layer wins over the setting, as in `transformers`.
    config = json.dumps(model_config("llama", tie_word_embeddings=True, **TINY), indent=1)
    (odd / "config.json").write_bytes(("\ufeff" + config).replace("\n", "\r\n").encode())
    file = odd / "model.safetensors"
    for padding in "", "x":  # one of them leaves the tensors at odd addresses
        note = {"__metadata__": {"note": padding}}
        file.write_bytes(edit_header(file.read_bytes(), lambda header, n=note: header.update(n)))
        assert logits(odd) == logits(plain)
