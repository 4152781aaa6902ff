"""The director's packet rate beside testpmd's macswap: `make bench-director`.

Each in turn has one core, and one memif link to a generator on another core. Run it in a network
namespace of its own, where it answers the director's probes.
"""

import argparse
import http.server
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
BACKENDS = 20
PROBE_PORT = 9090
STARTED = {"macswap": "Press enter to exit", "director": "admin port on"}
# Each row: the forwarder, the flows, and the least share of macswap's rate that is wanted.
CASES = [("macswap", 10_000, 0), ("director", 10_000, 0.85), ("director", 1_000_000, 0.60)]


class Ready(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Backends(http.server.HTTPServer):
    request_queue_size = BACKENDS


def forwarder(name: str, core: int, socket: Path) -> list[str]:
    eal = [
        *["--no-huge", "-m256", "--no-pci", "--no-shconf", "--no-telemetry"],
        f"--vdev=net_memif0,role=server,socket={socket},socket-abstract=no,mac=02:00:00:00:00:01",
    ]
    if name == "macswap":
        # Its first thread only waits for its console.
        flags = "--forward-mode=macswap --total-num-mbufs=2560 --no-flush-rx --disable-link-check"
        testpmd = ["stdbuf", "-oL", "dpdk-testpmd"]
        return [*testpmd, f"--lcores=(0-1)@{core}", *eal, "--", *flags.split()]
    flags = "--vip 198.18.0.100:80 --address 198.18.0.2 --probe-interval 1m"
    backends = [f"--backend=127.0.0.{10 + i}" for i in range(BACKENDS)]
    return [str(BUILD / "warmpath-director"), f"-l{core}", *eal, "--", *flags.split(), *backends]


def measure(name: str, flows: int, seconds: float, cores: list[int]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("a") as log:
        socket = Path(folder, "memif")
        load = ["taskset", "-c", str(cores[0]), str(BUILD / "director-load"), f"--socket={socket}"]
        load += [f"--flows={flows}", f"--duration={round(seconds * 1000)}ms"]
        command = forwarder(name, cores[1], socket)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as timed:
            while timed.poll() is None and STARTED[name] not in Path(log.name).read_text():
                time.sleep(0.01)
            line = subprocess.run(load, stdout=subprocess.PIPE, stderr=log, text=True).stdout
            timed.terminate()
        if not line:
            raise SystemExit(f"{Path(log.name).read_text()}\n{name} could not be timed")
    result: dict[str, float] = json.loads(line)
    return result


def share(rounds: list[list[dict[str, float]]], case: int, figure: str) -> str:
    """Taken within each round, since a virtual machine's cores move between rounds."""
    shares = [results[case][figure] / results[0][figure] for results in rounds]
    return f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def report(rounds: list[list[dict[str, float]]]) -> None:
    """The calm rate would hide a stall of the forwarder's own making, so both are compared."""
    print("| Forwarder | Flows | Mpps | Of macswap | Counting every millisecond | Target |")
    print("|---|---|---|---|---|---|")
    for case, (name, flows, target) in enumerate(CASES):
        rate = statistics.median(results[case]["calm_mpps"] for results in rounds)
        shares = " | ".join(share(rounds, case, figure) for figure in ("calm_mpps", "mean_mpps"))
        verdict = f"{shares} | {target:.0%}" if target else "| |"
        print(f"| {name} | {flows:,} | {rate:.1f} | {verdict} |")
    every = [result for results in rounds for result in results]
    calm = statistics.median(result["mean_mpps"] / result["calm_mpps"] for result in every)
    print(f"\nWith the disturbed milliseconds counted, rates are {calm:.0%} of these.")
    starved = max(result["starved"] for result in every)
    print(
        f"At worst, a forwarder had run out of packets at {starved:.0%} of the generator's polls."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each timing")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[-2:]
    if len(cores) < 2:
        raise SystemExit("this needs two cores")

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    threading.Thread(target=Backends(("", PROBE_PORT), Ready).serve_forever, daemon=True).start()
    rounds = [
        [measure(name, flows, options.seconds, cores) for name, flows, _ in CASES]
        for _ in range(options.rounds)
    ]
    if not all(result["calm_ms"] for results in rounds for result in results):
        raise SystemExit("some timing never had both cores for a millisecond; stop other work")
    report(rounds)


if __name__ == "__main__":
    main()
