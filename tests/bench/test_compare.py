"""`bench/compare/routers.py`, with our own routers only, since the peers come from PyPI."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.programs import wait_until

SCRIPT = Path(__file__).parents[2] / "bench/compare/routers.py"
BURST = [sys.executable, SCRIPT, "burst", "--only=warmpath", "--workers=2", "--load=0.5"]


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [Path("/proc", child) for path in lists for child in path.read_text().split()]


def test_a_live_row_comes_with_its_modelled_twin(tmp_path):
    brief = ["--duration=20s", "--speed=10", f"--json={tmp_path / 'rows'}"]
    subprocess.run([*BURST, *brief], check=True, timeout=120)
    live, modelled = json.loads((tmp_path / "rows").read_text())
    assert live["requests"] == modelled["requests"] > 0
    assert not live["failures"]


def test_sigterm_ends_a_run_and_its_fleet():
    script = subprocess.Popen([*BURST, "--duration=100s"])
    try:
        wait_until(lambda: len(children_of(script.pid)) == 4, "a fleet and the bench", timeout=60)
        children = children_of(script.pid)
    finally:
        script.terminate()
    assert script.wait(timeout=30)
    assert not [child for child in children if child.exists()]
