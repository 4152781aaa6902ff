import subprocess
import sys

from tests.support.programs import ROOT

SCRIPT = """
ip link set lo up
mount --bind "$1" /etc/resolv.conf
mount --bind "$2" /etc/nsswitch.conf
exec "$3" -m pytest -q -p no:cacheprovider tests/e2e/dns_scenarios.py
"""


def test_the_dns_scenarios_pass_in_namespaces_of_their_own(tmp_path):
    """There the system's resolver asks a scripted name server, and can reach nothing else."""
    resolv, nsswitch = tmp_path / "resolv.conf", tmp_path / "nsswitch.conf"
    resolv.write_text("nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
    nsswitch.write_text("passwd: files\nhosts: dns\n")
    unshare = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", SCRIPT, "sh"]
    subprocess.run([*unshare, resolv, nsswitch, sys.executable], cwd=ROOT, check=True)
