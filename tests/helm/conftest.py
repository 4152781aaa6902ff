"""These run under `make test-cluster`, which provides the tools and the namespaces."""

import os

import pytest

collect_ignore_glob = [] if "KUBERNETES_TOOLS" in os.environ else ["*"]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    from tests.helm.control_plane import ControlPlane

    with ControlPlane(tmp_path_factory.mktemp("cluster")) as control_plane:
        yield control_plane.start()
