import os
from pathlib import Path

import pytest
from hypothesis import settings

# Test workers already use every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real recordings; tests that need it skip without it."""
    if "BCIMTL_DATA" not in os.environ:
        pytest.skip("BCIMTL_DATA is not set")
    return Path(os.environ["BCIMTL_DATA"])
