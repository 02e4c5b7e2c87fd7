"""A frozen worker's job goes to another worker."""

import signal

from tests.conformance.client import Client
from tests.ledger import Ledger, is_alive


def expect_takeover(client: Client, ledger: Ledger, lease: str, successors_lease: str = "60s") -> None:
    """The queue must hold one job. The frozen worker must stop it on waking. The second run goes on."""
    frozen = client.daemon("-lease", lease, *ledger.gated_job())
    ledger.wait_for_starts(1)
    frozen.signal(signal.SIGSTOP)
    client.daemon("-lease", successors_lease, *ledger.gated_job())
    ledger.wait_for_starts(2)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_log("outcome=lost")
    assert not is_alive(ledger.started[0].pid)
    assert frozen.stop() == 0
