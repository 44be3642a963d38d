from tests.processes.conftest import open_shop, spawn  # noqa: F401
