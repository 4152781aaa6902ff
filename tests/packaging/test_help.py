"""`make install`, and the help that its man pages are made from."""

import re
import subprocess

import pytest

from tests.support.programs import ROOT, program

VERSION = re.search(r'VERSION "(.*)"', (ROOT / "common/base.h").read_text())[1]


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, ""), command
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a stage")
    programs = [path for path in program("", "release").glob("warmpath*") if not path.suffix]
    output(ROOT / "packaging/install", folder, *programs)
    return folder


def test_every_program_has_a_version_and_a_page(installed):
    names = {path.name for path in (installed / "bin").iterdir()}
    assert names >= {"warmpath", "warmpath-router", "warmpath-worker", "warmpath-bench"}
    for name in names:
        assert output(installed / "bin" / name, "--version") == f"{name} {VERSION}\n"
    pages = {path.stem for path in (installed / "share/man/man1").iterdir()}
    assert pages >= names | {"warmpath-up", "warmpath-bench-burst"}


def test_every_command_has_examples_and_its_page_has_all_of_its_help(installed):
    for page in (installed / "share/man/man1").iterdir():
        command = (
            [page.stem] if (installed / "bin" / page.stem).exists() else page.stem.rsplit("-", 1)
        )
        text = output(installed / "bin" / command[0], *command[1:], "--help")
        assert " ".join(command) in text.partition("\nExamples:\n")[2], command

        shown = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=2000n", page)
        assert re.search(rf"^NAME\n +{page.stem} - \w", shown, re.M)
        for line in text.splitlines():
            if not line.endswith(":"):
                words = line.removeprefix("Usage:").split()
                assert " ".join(words) in " ".join(shown.split()), page.name
