"""The chart's schema refuses misspelt flags, so it must know the programs' own."""

import json
import re
import subprocess

import pytest

from tests.support.programs import ROOT, program

SCHEMA = json.loads((ROOT / "helm/warmpath/values.schema.json").read_text())["definitions"]
ROUTER = (
    "check-config listen admin k8s-service drain-delay drain-timeout redis redis-password-file "
    "salt-secret-file admin-token-file"
)


@pytest.mark.parametrize(
    "command, lists, set_by_the_chart",
    [
        ("warmpath-router", "routerSetting routerFile", ROUTER),
        ("warmpath-worker", "workerSetting", "listen model device drain-timeout"),
        ("warmpath-bench burst", "benchmarkSetting", "api-key-file"),
        ("warmpath-director", "directorSetting", "vip backend admin"),
    ],
)
def test_the_schema_lists_each_flag_and_no_other(command, lists, set_by_the_chart):
    name, *verb = command.split()
    path = program(name, "release")
    if name == "warmpath-director" and not path.exists():
        pytest.skip("built without DPDK")
    text = subprocess.run([path, *verb, "--help"], capture_output=True, text=True).stdout
    flags = set(re.findall(r"^  --([-\w]+)", text, re.M)) - {"help", "config"}
    listed = {flag for each in lists.split() for flag in SCHEMA[each]["enum"]}
    assert listed == flags - set(set_by_the_chart.split())
