import os
from pathlib import Path

import pytest

# Set before anything imports hairpin: kernels choose their cache folder when they are defined.
if not os.environ.get("HAIRPIN_CACHE"):
    os.environ["HAIRPIN_CACHE"] = str(Path(__file__).resolve().parents[1] / "build" / "cache")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1")
# Test processes already fill the cores, and torch's threads crawl on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data():
    """The folder of real maps, which is not part of the repository."""
    folder = os.environ.get("HAIRPIN_TEST_DATA")
    if not folder:
        pytest.skip("set HAIRPIN_TEST_DATA to the folder of real maps")
    return Path(folder)
