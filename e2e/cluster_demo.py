"""`make cluster-demo`: the operator, a Redis and the example, which then runs a few jobs."""

import yaml

from harness import REPOSITORY, wait_until
from harness.cluster import lifecycle
from harness.cluster.brokers import RedisPod
from harness.cluster.client import Namespace
from tests.cluster.installation import Operator


def show(namespace: Namespace) -> None:
    cluster = namespace.cluster
    Operator.shared(cluster)
    redis = RedisPod(namespace)
    example = yaml.safe_load((REPOSITORY / "deploy/examples/redis-list.yaml").read_text())
    example["spec"]["image"] = cluster.image("busybox")
    namespace.apply(example)

    push = ["exec", "redis", "--", "redis-cli", "--no-auth-warning", "-a", redis.password, "rpush", "jobs"]
    logs = ["logs", "--selector=procx.dev/role=worker", "--container=worker"]
    namespace.kubectl(*push, "one", "two", "three")
    wait_until(lambda: "is: three" in namespace.run("kubectl", *logs).stdout, "the jobs to run", 240)
    for command in (["get", "procx"], logs):
        print(f"$ kubectl {' '.join(command)}\n{namespace.kubectl(*command)}")
    print(f"To send more, run the line at the end and then:\n  kubectl {' '.join(push)} four\n")


if __name__ == "__main__":
    with lifecycle.kept() as running:
        show(Namespace(running, "default"))
