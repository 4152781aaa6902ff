import json
import subprocess

from tests.support.programs import program


def fill(mib):
    probe = program("tests/router/semantic/store_probe", "release")
    return json.loads(subprocess.check_output([probe, str(mib)]))


def test_the_process_grows_by_no_more_than_the_budget_and_finds_every_hit():
    small, large = fill(2), fill(34)
    assert large["peak_mib"] - small["peak_mib"] < 33
    assert large["answers"] > 15_000
    assert large["found"] == large["searches"]
