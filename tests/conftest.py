import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real maps, which is not part of the repository."""
    folder = os.environ.get("HAIRPIN_TEST_DATA")
    if not folder:
        pytest.skip("set HAIRPIN_TEST_DATA to the folder of real maps")
    return Path(folder)
