"""What happens to a test that this machine cannot run."""

import os
from typing import NoReturn

import pytest


def skip_or_fail(reason: str) -> NoReturn:
    """Skips the test, or fails it where E2E_NO_SKIP says that everything must run."""
    if os.environ.get("E2E_NO_SKIP"):
        pytest.fail(f"{reason} (E2E_NO_SKIP forbids skipping)", pytrace=False)
    pytest.skip(reason)
