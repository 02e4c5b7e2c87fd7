"""Chooses a cluster, and keeps it up for as long as anyone uses it."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pytest

from harness import skip_or_fail, tools
from harness.cluster.client import Cluster
from harness.cluster.native import Native
from harness.cluster.provider import NAME, STATE, Existing, Kind, Provider

KEEP = STATE / "keep"


def choose() -> Provider:
    if kubeconfig := os.environ.get("E2E_KUBECONFIG"):
        return Existing(kubeconfig)
    if not (no_kind := Kind.obstacle()):
        return Kind()
    if not (no_native := Native.obstacle()):
        return Native()
    skip_or_fail(f"no cluster: E2E_KUBECONFIG is not set, {no_kind}, and {no_native}")


@contextmanager
def running(keep: bool = False) -> Iterator[Cluster]:
    """Starts the cluster unless it runs. The last user to leave stops it, unless one said to keep it."""
    provider = choose()
    tools.CACHE.mkdir(parents=True, exist_ok=True)
    with open(tools.CACHE / f"cluster-{NAME}.users", "w") as users:
        try:
            with tools.locked(f"cluster-{NAME}"):
                fcntl.flock(users, fcntl.LOCK_SH)
                if not provider.is_up():
                    provider.up()
                if keep and STATE.exists():
                    KEEP.touch()
            yield Cluster(provider)
        finally:
            with tools.locked(f"cluster-{NAME}"), suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not KEEP.exists():
                    provider.down()


@contextmanager
def kept() -> Iterator[Cluster]:
    """For a command that leaves the cluster running. At the end it says how to reach it."""
    try:
        with running(keep=True) as cluster:
            yield cluster
            print(f"export KUBECONFIG={cluster.kubeconfig} PATH={cluster.programs}:$PATH")
    except pytest.skip.Exception as obstacle:
        sys.exit(obstacle.msg)
