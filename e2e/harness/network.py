"""Loopback ports for test servers."""

import random
import socket

HOST = "127.0.0.1"

# Below the kernel's range for outgoing connections, so that no client takes the port of a
# server while it restarts. Shuffled, so that parallel test runs do not meet.
_ports = random.SystemRandom().sample(range(12000, 32000), 20000)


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
