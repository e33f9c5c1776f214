import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of reference data; tests that need it are skipped without it."""
    folder = os.environ.get("PROBSHAP_DATA")
    if not folder:
        pytest.skip("PROBSHAP_DATA is not set")
    return Path(folder)
