"""What the black-box tests stand on: real servers, the built binaries, a proxy and a cluster."""

from pathlib import Path

from harness.availability import skip_or_fail
from harness.network import free_port
from harness.waiting import wait_until

REPOSITORY = Path(__file__).resolve().parents[2]

__all__ = ["REPOSITORY", "free_port", "skip_or_fail", "wait_until"]
