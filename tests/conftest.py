import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """Start the tutorials first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("tutorial") is None)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of reference data; tests that need it are skipped without it."""
    folder = os.environ.get("PROBSHAP_DATA")
    if not folder:
        pytest.skip("PROBSHAP_DATA is not set")
    return Path(folder)
