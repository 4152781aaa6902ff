"""`bench/compare/routers.py`, without the peers, which come from PyPI."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.bench import environment
from tests.support.programs import children_of, wait_until

SCRIPT = Path(__file__).parents[2] / "bench/compare/routers.py"


@contextmanager
def bursting(venvs, *flags):
    small = ["--workers=2", "--load=0.5", "--api=chat"]
    command = [sys.executable, SCRIPT, "--venvs", venvs, "burst", *small, *flags]
    script = subprocess.Popen(command, env=environment())
    try:
        yield script
    finally:
        script.terminate()
        script.wait(timeout=30)


def test_a_live_row_comes_with_its_modelled_twin(tmp_path):
    brief = ["--duration=20s", "--speed=10", f"--json={tmp_path / 'rows'}"]
    with bursting(tmp_path, "--only=warmpath", *brief) as script:
        assert script.wait(timeout=120) == 0
    live, modelled = json.loads((tmp_path / "rows").read_text())
    assert live["requests"] == modelled["requests"] > 0
    assert not live["failures"]


@pytest.mark.parametrize("router, processes", [("warmpath", 4), ("smg", 3)])
def test_sigterm_ends_a_run_or_a_start_and_its_fleet(tmp_path, router, processes):
    never_listens = tmp_path / "smg-1.13.0/bin/smg"
    never_listens.parent.mkdir(parents=True)
    never_listens.write_text("#!/bin/sh\nexec sleep 100\n")
    never_listens.chmod(0o755)
    (tmp_path / "smg-1.13.0/installed").touch()

    with bursting(tmp_path, f"--only={router}", "--duration=100s") as script:
        wait_until(lambda: len(children_of(script.pid)) == processes, "its processes", timeout=60)
        children = children_of(script.pid)
    assert not [child for child in children if Path(f"/proc/{child}").exists()]
