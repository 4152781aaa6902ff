"""`make test-director` runs the check_*.py files here, as root of a user namespace."""

import contextlib
import os

import pytest

from tests.director.segment import Host, Segment


@pytest.fixture
def segment(request, tmp_path, monkeypatch):
    """IPv4, unless the test is marked with BOTH_FAMILIES."""
    for name in os.environ:
        if name.startswith("WARMPATH_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Host().entered(), contextlib.ExitStack() as stack:
        segment = Segment(getattr(request, "param", "") == "ipv6", stack.enter_context, tmp_path)
        try:
            yield segment
        finally:
            segment.release.set()
