"""Drives text_probe, and finds the models that it is given."""

import json
import subprocess
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.support.models import REAL_MODEL
from tests.support.programs import program
from tests.support.texts import write_tokenizer


def model_folder(name, scratch):
    """The real SmolLM2's tokenizer files for "real", and otherwise a generated family's."""
    if name == "real":
        return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json"]))
    write_tokenizer(scratch, name, 2000)
    return scratch


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def _run(folder, requests):
    command = [program("tests/worker/text/text_probe"), *([folder] if folder else [])]
    lines = "".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in requests)
    return subprocess.run(command, input=lines.encode(), capture_output=True, check=False)


def ask(folder, requests):
    """One answer for each request, which is an object or its JSON."""
    done = _run(folder, requests)
    assert done.returncode == 0, done.stderr.decode()
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(requests)
    return answers


def refusal(folder):
    done = _run(folder, [])
    assert done.returncode == 2, done.stderr.decode()
    return done.stderr.decode()
