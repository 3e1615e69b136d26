from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Third-party data and reference values, kept beside the repository and never in it."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the third-party data and reference values, which are not distributed")
    return path
