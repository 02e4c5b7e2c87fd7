"""Loopback ports for test servers."""

import os
import random
import socket

HOST = "127.0.0.1"

# Below the kernel's range for outgoing connections, so that no client takes the port of a
# server while it restarts. Each process of a test run has a share of its own, shuffled so that
# separate runs seldom meet.
_process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = list(range(12000 + _process, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))))
random.SystemRandom().shuffle(_ports)


def free_port() -> int:
    """A port that nothing listens on and that this process has not handed out before."""
    while True:
        port = _ports.pop()
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
