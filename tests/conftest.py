import os
import tempfile
from pathlib import Path

import pytest

# Set before JAX starts, and inherited by the commands that tests run.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
# Tests run tiny networks a few times each, so compiling is nearly all their cost.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
_cache = tempfile.TemporaryDirectory(prefix="xla-cache-")
os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name


@pytest.fixture(scope="session")
def shared():
    """Third-party data and reference values, kept beside the repository and never in it."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the third-party data and reference values, which are not distributed")
    return path
