import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def missing(reason):
    """Skip a test that lacks something, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("MOBSTREAM_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        missing(f"no public traces in {folder}; set MOBSTREAM_DATA to their folder")
    return folder
