"""`make test-install`: what a clone installs, packages and puts in images, once the clone is gone.

It builds the last commit afresh and bootstraps a Debian, so `make test` leaves it out.
"""

import contextlib
import json
import re
import subprocess

import pytest

from tests.support.models import write_model
from tests.support.programs import ROOT, Process, free_port, wait_until

pytestmark = pytest.mark.timeout(3600)

BURST = [
    "warmpath-bench",
    "burst",
    "--workload=chat",
    "--duration=10s",
    "--capacity=false",
    "--load=1",
]


def run(*command):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


@contextlib.contextmanager
def serving(*command):
    """Unlike a Process, it may end with any status, as buildah answers SIGTERM by killing it."""
    with Process(*command) as process:
        try:
            yield process
        finally:
            process.popen.terminate()
            process.popen.wait()


class Products:
    def __init__(self, folder):
        self.prefix = folder / "stage/opt/warmpath"
        self.model = write_model(folder / "model", "qwen2", tokenizer=True)
        run("chmod", "-R", "a+rX", self.model)
        store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self.buildah = ["buildah", *store]
        self._make_base(folder / "base")

        run("git", "clone", f"file://{ROOT}", folder / "clone")
        make = ["env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "make", "-C", folder / "clone"]
        said = run(*make, "install", f"DESTDIR={folder}/stage", "PREFIX=/opt/warmpath")
        self.has_cuda = "Left out the cuda" not in said
        build = " ".join([*self.buildah, "bud", "--pull-never", "--isolation=chroot"])
        run(*make, "images", "BASE=localhost/base", "TAG=test", f"BUILD_IMAGE={build}")
        run("rm", "-rf", folder / "clone")

    def _make_base(self, folder):
        release = run("sh", "-c", '. /etc/os-release && echo "$VERSION_CODENAME"')
        run("debootstrap", "--variant=minbase", release, folder)
        run(*self.buildah, "from", "--name", "base", "scratch")
        run(*self.buildah, "add", "base", folder, "/")
        run(*self.buildah, "commit", "--rm", "base", "localhost/base")

    def container(self, image):
        """The words that put a command in a new container, and the image's own command."""
        name = run(*self.buildah, "from", "--pull-never", f"localhost/{image}:test")
        config = json.loads(run(*self.buildah, "inspect", name))["OCIv1"]["config"]
        options = ["--isolation=chroot", f"--volume={self.model}:/model:ro"]
        return [*self.buildah, "run", *options, name, "--"], config["Entrypoint"]


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    yield Products(folder)
    run("rm", "-rf", folder)


def check_up_and_burst(inside, model):
    flags = [f"--model={model}", "--device=cpu", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
    with serving(*inside, "warmpath", "up", *flags) as up:
        wait_until(lambda: "Ctrl-C" in up.output() or up.popen.poll(), "the curl line", 120)
        url = re.search(r"curl (\S+)/chat", up.output())[1]
        assert "4 of 4 later turns" in run(*inside, "warmpath", "demo", "--url", url)
    assert "round-robin" in run(*inside, *BURST)


def test_make_install(products):
    assert (products.prefix / "share/man/man1/warmpath-router.1").exists()
    check_up_and_burst(["env", "--chdir=/", f"PATH={products.prefix}/bin"], products.model)


def test_the_deb_on_a_bare_debian(products):
    inside, _ = products.container("warmpath")
    assert "/usr/share/man/man1/warmpath-up.1.gz" in run(*inside, "dpkg", "-L", "warmpath")
    assert run(*inside, "id", "-u") == "65532"
    assert "Redis" in run(*inside, "redis-server", "--version")
    check_up_and_burst(inside, "/model")


def test_the_routers_image_in_front_of_the_workers(products):
    worker, router = (f"127.0.0.1:{free_port()}" for _ in range(2))
    in_worker, serve = products.container("warmpath-worker")
    in_router, route = products.container("warmpath")
    assert ("libcublasLt" in run(*in_worker, "/sbin/ldconfig", "-p")) == products.has_cuda
    with (
        serving(*in_worker, *serve, "--model=/model", f"--listen={worker}"),
        serving(
            *in_router, *route, f"--worker={worker}", f"--listen={router}", "--admin=127.0.0.1:0"
        ),
    ):
        said = run(*in_router, "warmpath", "demo", f"--url={router}", "--wait=1m")
        assert "4 of 4 later turns" in said


def test_the_directors_image(products):
    if not (products.prefix / "bin/warmpath-director").exists():
        pytest.skip("built without DPDK")
    inside, director = products.container("warmpath-director")
    assert run(*inside, *director, "--version").startswith("warmpath-director ")
    assert run(*inside, "sh", "-c", "ip -V && ls /usr/lib/*/dpdk/pmds-*/librte_net_af_packet.so.*")
