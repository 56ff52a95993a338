"""What some tests need beyond Python. CI provides all of it, so there nothing is skipped."""

import os

import pytest

THOROUGH = bool(os.environ.get("TEST_THOROUGH"))


def needs(present, what):
    return pytest.mark.skipif(not present and not THOROUGH, reason=f"needs {what}")
