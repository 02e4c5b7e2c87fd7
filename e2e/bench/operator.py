"""Measures the operator with many resources, and the watcher on an idle queue. Prints a Markdown table."""

import argparse
import json
import os
import random
import re
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench.__main__ import describe, measure
from bench.stage import Figure, Row, Stage, expect
from harness import free_port, wait_until
from harness.cluster import lifecycle
from harness.proxy import Proxy
from harness.servers.base import Server
from harness.watcher import Watcher
from harness.worker import OFFLINE_CLOUD
from tests.cluster.installation import Operator
from tests.cluster.resources import IDLE, NO_NODE, manifest
from tests.conformance.client import Client

WATCHED = {
    "redis-list": "redis_server",
    "postgres-managed": "postgres_server",
    "rabbitmq-classic": "rabbitmq_server",
}


def mebibytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) / 1024


def process_of(operator: Operator) -> int:
    """The leader's process, on a cluster that runs on this machine."""
    [container] = operator.namespace.get("pod", operator.leader())["status"]["containerStatuses"]
    for groups in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            if container["containerID"].partition("://")[2] in groups.read_text():
                return int(groups.parent.name)
    raise AssertionError("the operator does not run on this machine")


def many_resources(replicas: int, stage: Stage) -> Iterator[Figure]:
    """One node holds about 100 pods, so these resources have none, or one that no node fits."""
    count, wanted = stage.count(1000), "Unschedulable" if replicas else "ScaledToZero"
    spec = IDLE | {"replicas": replicas, "podTemplate": NO_NODE}
    with lifecycle.running() as cluster, cluster.namespace() as namespace:
        operator = Operator.shared(cluster)

        def converged() -> bool:
            time.sleep(1)
            # The table is far cheaper to fetch than the objects, and shares the cores with them.
            return namespace.kubectl("get", "procx", "--no-headers").count(wanted) == count

        began = time.monotonic()
        text = "\n---\n".join(json.dumps(manifest("ProcX", f"jobs-{n}", spec)) for n in range(count))
        namespace.kubectl("create", "--filename=-", input="---\n" + text)
        wait_until(converged, "the resources to converge", 900)
        seconds = time.monotonic() - began
        expect(
            "Deployments", len(namespace.kubectl("get", "deployments", "--no-headers").splitlines()), count
        )
        # With pods, the time is that of the Deployment controller and the scheduler.
        yield Figure(
            f"{count} ProcX, first create to last status", seconds, "s", goal=None if replicas else 60
        )

        time.sleep(5)
        before, rest = operator.metric("writes_total"), stage.count(60)
        time.sleep(rest)
        yield Figure(f"{rest} s at rest", operator.metric("writes_total") - before, "writes", goal=0)
        yield Figure("peak resident memory", mebibytes(process_of(operator), "VmHWM"), "MiB", goal=64)
        namespace.kubectl("delete", "--raw", f"/apis/procx.dev/v1alpha1/namespaces/{namespace.name}/procxes")


def idle_watcher(name: str, stage: Stage) -> Iterator[Figure]:
    queue, rest = stage.queue(name), stage.count(30)
    # As in a pod at zero replicas, there is a name for the workers and nobody behind it.
    flags = ["-watch-workers", f"127.0.0.1:{free_port()}", "-watch-hold", "0s"]
    with Proxy(queue.server.port) as proxy, Watcher(stage.procx, *queue.flags(proxy.port), *flags) as watcher:
        watcher.wait_for_demand(0)
        watcher.pushes()
        before = proxy.requests
        time.sleep(rest)
        yield Figure("load on the broker while idle", (proxy.requests - before) / rest, "requests a second")
        yield Figure("resident memory while idle", mebibytes(watcher.process.pid, "VmRSS"), "MiB", goal=10)
        yield Figure("of that, not pages of the binary", mebibytes(watcher.process.pid, "RssAnon"), "MiB")

    delays = []
    with Watcher(stage.procx, *queue.flags(), *flags) as watcher:
        pushes = watcher.pushes()
        for _ in range(stage.count(20)):
            watcher.wait_for_demand(0)
            # At a random moment, so that no polling is met in step.
            time.sleep(0.5 + random.random())
            pushes.times.clear()
            sent = time.monotonic()
            queue.put("job")
            delays.append(1000 * (wait_until(lambda: pushes.times, "a push")[0] - sent))
            Client(stage.procx, queue).run("-wait", "30s", "true")
    yield Figure(f"send to push, median of {len(delays)}", statistics.median(delays), "ms")
    yield Figure(f"send to push, slowest of {len(delays)}", max(delays), "ms", goal=250)


ROWS = [
    *(Row(f"watcher/{name}", (server,), partial(idle_watcher, name)) for name, server in WATCHED.items()),
    Row("operator/no-pods", (), partial(many_resources, 0)),
    Row("operator/pending-pods", (), partial(many_resources, 1)),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.operator", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="text in the names of rows, such as watcher")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the counts and the times at rest")
    options = parser.parse_args()
    os.environ.update(OFFLINE_CLOUD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not (rows := [row for row in ROWS if options.rows in row.name]):
        parser.error(f"the rows are {', '.join(row.name for row in ROWS)}")

    print("| Row | Work | procx | Peer | Ratio | Goal |\n|---|---|---|---|---|---|")
    servers: dict[str, Server] = {}
    try:
        for row in rows:
            for figure in measure(row, servers, options.scale):
                print("|", " | ".join([row.name, *describe(figure)]), "|", flush=True)
    finally:
        for server in servers.values():
            server.close()


if __name__ == "__main__":
    main()
