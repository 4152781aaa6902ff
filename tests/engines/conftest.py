from tests.e2e.conftest import start  # noqa: F401
