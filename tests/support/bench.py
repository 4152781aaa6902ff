"""Runs `warmpath-bench`."""

import json
import os
import subprocess

from tests.support.programs import program


def command(*words, variant=None):
    return [str(word) for word in (program("warmpath-bench", variant), *words)]


def environment():
    """The variables of a test run are meant for workers."""
    return {name: value for name, value in os.environ.items() if not name.startswith("WARMPATH_")}


def bench(*words, status=0, variant=None, **options):
    """The finished process, which must have ended with `status`."""
    done = subprocess.run(
        command(*words, variant=variant),
        capture_output=True,
        text=True,
        env=environment(),
        timeout=200,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def measure(folder, *words, **options):
    """The JSON of a run, and its text with the lines joined."""
    path = folder / "figures.json"
    done = bench(*words, "--json", path, **options)
    return json.loads(path.read_text()), " ".join(done.stdout.split())


def write_trace(path, *requests):
    """A Mooncake trace of (milliseconds, block ids, output tokens)."""
    lines = [
        {"timestamp": at, "input_length": 512 * len(ids), "output_length": output, "hash_ids": ids}
        for at, ids, output in requests
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
