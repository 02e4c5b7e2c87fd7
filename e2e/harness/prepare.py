"""`python -m harness.prepare`: installs now what the tests would install on first use."""

from contextlib import suppress

import pytest

from harness import tools
from harness.cluster import lifecycle, native_config
from harness.cluster.native import Native

for environment in tools.CONDA:
    if environment != "kubernetes-node":
        tools.conda(environment)

# The tests that need what this machine cannot have say so themselves.
with suppress(pytest.skip.Exception):
    tools.system_program("nats-server")
    tools.system_program("pgbouncer")
    tools.system_program("promtool", "prometheus")
    if isinstance(lifecycle.choose(), Native):
        tools.conda("kubernetes-node")
        tools.debian("busybox-static")
        native_config.runtime()
