import contextlib

import pytest


@pytest.fixture
def start():
    """Takes a server, returns it, and stops it when the test ends: the last started first."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
