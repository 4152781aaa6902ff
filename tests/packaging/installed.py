"""`make test-install`: a clone, the .deb and the images, at work away from the checkout.

It builds the whole project again and bootstraps a Debian, so `make test` leaves it out.
"""

import re
import subprocess

import pytest

from tests.support.models import write_model
from tests.support.programs import ROOT, Process, free_port, wait_until

pytestmark = pytest.mark.timeout(1800)

BURST = ["warmpath-bench", "burst", "--workload", "chat", "--duration", "10s", "--sweep", "1"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model"), "qwen2", tokenizer=True)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    return folder


def check_up_and_burst(prefix, model):
    """`prefix` is the words that put a command where the programs are installed."""
    ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
    with Process(*prefix, "warmpath", "up", "--model", model, "--device", "cpu", *ports) as up:
        wait_until(lambda: "Ctrl-C" in up.output() or up.popen.poll(), "the curl line", 120)
        url = re.search(r"curl (\S+)/chat", up.output())[1]
        assert "4 of 4 later turns" in run(*prefix, "warmpath", "demo", "--url", url)
    assert "round" in run(*prefix, *BURST).lower()


def test_a_clone_installs(tmp_path, model):
    run("git", "clone", f"file://{ROOT}", tmp_path / "clone")
    run("make", "-C", tmp_path / "clone", "install", f"DESTDIR={tmp_path}/stage", "PREFIX=/opt/w")
    run("rm", "-rf", tmp_path / "clone")
    assert (tmp_path / "stage/opt/w/share/man/man1/warmpath-router.1").exists()
    check_up_and_burst(["env", "--chdir=/", f"PATH={tmp_path}/stage/opt/w/bin"], model)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Gives what runs a command in one of them. The base is a bare Debian, like this machine's."""
    folder = tmp_path_factory.mktemp("images")
    store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "vfs"]
    buildah = ["buildah", *map(str, store)]
    release = run("sh", "-c", '. /etc/os-release && echo "$VERSION_CODENAME"')
    run("debootstrap", "--variant=minbase", release, folder / "base")
    run(*buildah, "from", "--name", "base", "scratch")
    run(*buildah, "add", "base", folder / "base", "/")
    run(*buildah, "commit", "--rm", "base", "localhost/base")
    build = " ".join([*buildah, "bud", "--pull-never", "--isolation", "chroot"])
    run("make", "-C", ROOT, "images", "BASE=localhost/base", "TAG=test", f"BUILD_IMAGE={build}")

    def inside(image, *options):
        container = run(*buildah, "from", "--pull-never", f"localhost/{image}:test")
        return [*buildah, "run", "--isolation", "chroot", *options, container, "--"]

    yield inside
    run("rm", "-rf", folder)


def test_the_deb_works_on_a_bare_debian(images, model):
    prefix = images("warmpath", f"--volume={model}:/model:ro")
    assert "/usr/share/man/man1/warmpath-up.1.gz" in run(*prefix, "dpkg", "-L", "warmpath")
    assert run(*prefix, "id", "-u") == "65532"
    assert "Redis" in run(*prefix, "redis-server", "--version")
    check_up_and_burst(prefix, "/model")


def test_the_workers_image_serves_the_routers(images, model):
    worker, router = (f"127.0.0.1:{free_port()}" for _ in range(2))
    in_worker = images("warmpath-worker", f"--volume={model}:/model:ro")
    in_router = images("warmpath")
    serve = ["warmpath-worker", "--model=/model", "--device=cpu", f"--listen={worker}"]
    route = ["warmpath-router", f"--worker={worker}", f"--listen={router}", "--admin=127.0.0.1:0"]
    with Process(*in_worker, *serve), Process(*in_router, *route):
        said = run(*in_router, "warmpath", "demo", f"--url=http://{router}", "--wait=1m")
        assert "4 of 4 later turns" in said


def test_the_directors_image_runs(images):
    if not (ROOT / "build/warmpath-director").exists():
        pytest.skip("built without DPDK")
    assert run(*images("warmpath-director"), "warmpath-director", "--version")
