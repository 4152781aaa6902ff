"""What the director says when it cannot start."""

import subprocess

import pytest

from tests.director.segment import CORE, EAL, run
from tests.support.programs import program

DEVICE = "--vdev=net_af_packet0,iface=eth0"
FLAGS = ["--vip=198.18.0.100:80", "--address=198.18.0.2", "--backend=198.18.0.11"]


def refusal(segment, *eal, flags=(), wrapper="", setup=None):
    command = [*wrapper.split(), program("warmpath-director"), f"-l{CORE}", *eal, "--", *FLAGS]
    with segment.host(2).entered():
        if setup:
            run(setup)
        result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=30)
    last_line = result.stderr.splitlines()[-1]
    assert result.returncode in (1, 2), result.stderr
    assert last_line.startswith("warmpath-director: "), result.stderr
    return last_line


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ([], "name a NIC with -a"),
        (["--vdev=net_af_packet0,iface=absent"], "there is no interface absent; `ip link`"),
        (["-a", "ffff:00:00.0"], "dpdk-devbind.py"),
        (["--vdev=net_absent0"], "driver is installed"),
        ([f"{DEVICE},qpairs=2"], "give as many qpairs="),
        ([DEVICE, "-m", "2"], "give DPDK more MiB with -m"),
    ],
)
def test_a_device_that_will_not_do(segment, words, fix):
    assert fix in refusal(segment, *EAL, *words)


def test_without_huge_pages(segment, tmp_path):
    assert "--no-huge" in refusal(segment, *EAL[3:], f"--huge-dir={tmp_path}", DEVICE)


def test_without_privilege(segment):
    assert "CAP_NET_RAW" in refusal(
        segment, *EAL, DEVICE, wrapper="setpriv --bounding-set=-net_raw"
    )


def test_with_frames_too_long_for_the_device(segment):
    assert "--mtu" in refusal(segment, *EAL, DEVICE, flags=["--mtu=9000"])


def test_on_a_host_that_has_the_vip(segment):
    message = refusal(segment, *EAL, DEVICE, setup="ip address add 198.18.0.100 dev lo")
    assert "`ip address del 198.18.0.100 dev lo`" in message


def test_with_the_hosts_address_on_a_device_of_its_own(segment):
    assert "give --address a spare one" in refusal(segment, *EAL, "--vdev=net_null0")


def test_with_a_state_file_that_cannot_be_made(segment, tmp_path):
    path = tmp_path / "absent" / "state"
    assert f"--state: {path}: No such" in refusal(segment, *EAL, DEVICE, flags=[f"--state={path}"])


def test_only_the_director_links_dpdk():
    assert "librte_eal" in run(f"ldd {program('warmpath-director')}")
    for name in "warmpath-router", "warmpath-worker":
        assert "librte" not in run(f"ldd {program(name, 'release')}")
