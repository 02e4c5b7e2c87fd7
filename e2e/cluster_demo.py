"""`make cluster-demo`: the operator, a Redis and the example, which then runs a few jobs."""

import yaml

from harness import REPOSITORY
from harness.cluster import lifecycle
from harness.cluster.brokers import RedisPod
from harness.cluster.client import Namespace
from tests.cluster.installation import Operator
from tests.cluster.resources import eventually


def show(namespace: Namespace) -> None:
    cluster = namespace.cluster
    redis = RedisPod(namespace)
    example = yaml.safe_load((REPOSITORY / "deploy/examples/redis-list.yaml").read_text())
    example["spec"]["image"] = cluster.image("busybox")
    if not cluster.has_keda:
        # Tests may have left KEDA's definition here, with nothing behind it to wake a worker.
        example["spec"]["scaling"]["minReplicas"] = 1
    namespace.apply(example)

    push = ["exec", "redis", "--", "redis-cli", "--no-auth-warning", "-a", redis.password, "rpush", "jobs"]
    logs = ["logs", "--selector=procx.dev/role=worker", "--container=worker"]
    namespace.kubectl(*push, "one", "two", "three")
    eventually(lambda: namespace.kubectl(*logs).count("the payload is") >= 3, "the jobs to run")
    for command in (["get", "procx"], logs):
        print(f"$ kubectl {' '.join(command)}\n{namespace.kubectl(*command)}")
    print(f"To send more, run the line at the end and then:\n  kubectl {' '.join(push)} four\n")


if __name__ == "__main__":
    with lifecycle.kept() as running:
        Operator.shared(running)
        show(Namespace(running, "default"))
