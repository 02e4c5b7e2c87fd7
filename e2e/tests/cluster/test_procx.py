"""A ProcX with a fixed number of replicas."""

import time
from typing import Any

import pytest

from harness.cluster.client import Namespace
from tests.cluster.broker import JOB, KILLABLE, Broker, job_variables, redis_list
from tests.cluster.installation import Operator
from tests.cluster.resources import COST, NO_NODE, eventually, idle

pytestmark = pytest.mark.xdist_group("cluster-procx")

SHIELD = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def test_a_stock_image_drains_a_queue_while_pods_are_deleted_and_killed(broker: Broker) -> None:
    procx = broker.procx(replicas=3, concurrency=2, lease="15s", podTemplate=KILLABLE)
    # Halfway, six jobs hold every slot, so that the faults strike busy pods however slow the machine is.
    held = [f"held{n}" for n in range(6)]
    jobs = [f"job{n}" for n in range(500 - len(held))]
    jobs[250:250] = held
    broker.push(*jobs)
    runs_on = {job: broker.pod_of(job) for job in held}
    deleted, killed, _ = set(runs_on.values())
    broker.namespace.kubectl("delete", "pod", deleted, "--wait=false")
    broker.kill_worker(killed)
    broker.release(*held)
    broker.wait_for("finished", *jobs)
    runs = {job: 2 if runs_on.get(job) == killed else 1 for job in jobs}
    eventually(lambda: broker.ledger("started") == runs, "the killed pod's jobs, and no others, to run again")

    procx.wait_for("Running")
    procx.wait_for_status(driver="redis-list", replicas=3, running=0, waiting=None)
    columns = broker.namespace.kubectl("get", "procx").split("\n")[0].split()
    assert columns == ["NAME", "DRIVER", "WAITING", "RUNNING", "DEAD", "REPLICAS", "READY", "STATUS", "AGE"]
    everything = broker.namespace.kubectl("get", "procx,deployments,events", "--output=json")
    assert broker.server.password not in everything


def test_text_arrives_intact_in_a_restricted_namespace(broker: Broker) -> None:
    namespace, key = broker.namespace, "jobs$$-$(HOME)"
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    # With service links on, this would set PROCX_REDIS_PORT to a URL.
    namespace.kubectl("create", "service", "clusterip", "procx-redis", "--tcp=6379")
    hardened = {
        "runAsNonRoot": True,
        "runAsUser": 4242,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    script = 'VERSION=":$(id -u):$1:${PROCX_REDIS_PASSWORD:-hidden}"' + JOB
    procx = broker.procx(
        source=redis_list(key),
        command=["sh", "-c", script, "sh", "$$-$(PASSWORD)"],
        watcher={"enabled": True},
        resources={"requests": {"cpu": "5m"}, "limits": {"cpu": 2}},
        podTemplate={"spec": {"containers": [{"name": "worker", "securityContext": hardened}]}},
    )
    broker.push("job", key=key)
    broker.wait_for("finished", "job:4242:$$-$(PASSWORD):hidden")
    procx.wait_for("Running")


def test_an_image_that_starts_with_procx_needs_no_injection(broker: Broker) -> None:
    image = broker.namespace.cluster.image("procx")
    # The only program in that image is procx itself.
    command = ["/procx", "-version"]
    procx = broker.procx(image=image, command=command, worker={"inject": False})
    broker.push("job")
    procx.wait_for("Running")
    [(name, pod)] = procx.pods().items()
    assert "initContainers" not in pod["spec"]
    eventually(lambda: broker.status_of(name)["succeeded"] == 1, "the job to succeed")
    assert broker.status_of(name)["workerId"] == name


def test_drift_is_repaired_and_children_go_with_their_owner(operator: Operator, namespace: Namespace) -> None:
    procx = idle(namespace, "jobs")
    procx.wait_for("ScaledToZero")
    wanted = namespace.get("deployment", "jobs")["spec"]
    for drift in [
        ["set", "image", "deployment/jobs", "worker=unused.invalid/other"],
        ["set", "env", "deployment/jobs", "--containers=worker", "PROCX_REDIS_KEY-"],
        ["scale", "deployment/jobs", "--replicas=1"],
        ["delete", "deployment/jobs"],
    ]:
        namespace.kubectl(*drift)
        eventually(lambda: namespace.get("deployment", "jobs")["spec"] == wanted, drift[0])
    namespace.kubectl("label", "deployment/jobs", "procx.dev/kind-")
    eventually(lambda: procx.children("deployments"), "the label to return")

    procx.change(strategy="Recreate")
    procx.wait_for("ScaledToZero")
    assert namespace.get("deployment", "jobs")["spec"]["strategy"] == {"type": "Recreate"}
    namespace.kubectl("delete", "procx", "jobs")
    eventually(lambda: namespace.get("deployment", "jobs") is None, "the Deployment to go")


def test_an_object_that_it_does_not_own_is_left_alone(operator: Operator, namespace: Namespace) -> None:
    namespace.kubectl("create", "deployment", "jobs", "--image=unused.invalid/theirs", "--replicas=0")
    theirs = namespace.get("deployment", "jobs")["spec"]
    procx = idle(namespace, "jobs")
    assert procx.wait_for("NameTaken", saying="Deployment jobs exists")["status"] == "False"
    assert namespace.get("deployment", "jobs")["spec"] == theirs
    eventually(
        lambda: "NameTaken" in namespace.kubectl("events", "--for=procx/jobs", "--types=Warning"), "an Event"
    )
    namespace.kubectl("delete", "deployment", "jobs")
    procx.wait_for("ScaledToZero")


def test_a_malformed_resource_stalls_no_other(operator: Operator, namespace: Namespace) -> None:
    too_long = idle(namespace, "a", timeout="9999d")
    no_image = idle(namespace, "b", podTemplate={"spec": {"containers": [{"name": "wroker"}]}})
    unclaimable = idle(namespace, "c", replicas=2, source={"mysql": {"retrieveQuery": "SELECT work FROM t"}})
    idle(namespace, "d").wait_for("ScaledToZero")
    too_long.wait_for("InvalidSpec", saying="9999d")
    no_image.wait_for("ApplyFailed", saying="containers[1].image")
    unclaimable.wait_for("InvalidSpec", saying="queryKey")
    too_long.change(timeout="1d")
    too_long.wait_for("ScaledToZero")


def test_the_status_explains_a_stall(broker: Broker) -> None:
    absent = {"secretKeyRef": {"name": "absent", "key": "password"}}
    never = {"containers": [{"name": "worker", "imagePullPolicy": "Never"}]}
    stalls: dict[tuple[str, str], dict[str, Any]] = {
        ("SecretMissing", "absent"): {"source": {"redisList": {"key": "jobs", "password": absent}}},
        ("ImageNotPulled", "absent"): {"image": "procx.invalid/absent:1", "podTemplate": {"spec": never}},
        ("ProgramNotFound", "resize.py"): {"command": ["resize.py"]},
        ("BrokerUnreachable", "pod "): {"source": {"redisList": {"host": "127.0.0.1", "key": "jobs"}}},
        ("Unschedulable", "selector"): {"podTemplate": NO_NODE},
        # As a worker too old for a setting sees it.
        ("BadSettings", "PROCX_NOVEL"): {"env": job_variables(PROCX_REQUIRE="PROCX_NOVEL", PROCX_NOVEL=1)},
    }
    resources = {stall: broker.procx(stall[0].lower(), **fields) for stall, fields in stalls.items()}
    for (reason, saying), procx in resources.items():
        procx.wait_for(reason, saying=saying)
    assert "ProgramNotFound" in broker.namespace.kubectl("describe", "procx", "programnotfound")


def test_a_scale_in_keeps_the_busy_pod_and_shields_its_long_job(broker: Broker) -> None:
    procx = broker.procx(replicas=3)
    procx.wait_for("Running")
    broker.push("held")
    busy = broker.pod_of("held")

    def marks() -> dict[str, Any]:
        pods = procx.pods().items()
        return {name: found for name, pod in pods if (found := pod["metadata"].get("annotations"))}

    eventually(lambda: marks() == {busy: {COST: "1000", **SHIELD}}, "the busy pod's marks")
    procx.wait_for_status(running=1, readyReplicas=3)
    broker.namespace.kubectl("scale", "procx", "jobs", "--replicas=1")
    eventually(lambda: list(procx.pods()) == [busy], "the idle pods to go")

    # Quick jobs with idle moments between them cause no write, unless the machine stalls for 10 s.
    writes, began = procx.history(f"pod/{busy}", ".metadata.annotations"), time.monotonic()
    broker.release("held")
    for n in range(20):
        broker.push(f"quick{n}")
        broker.wait_for("finished", f"quick{n}")
        time.sleep(0.2)
    stalls = (time.monotonic() - began) // 10
    eventually(lambda: marks() == {}, "the marks to go")
    assert len(writes()) <= 3 + 2 * stalls, writes()
    assert broker.ledger("started")["held"] == 1


def test_running_jobs_outlast_a_scale_in_an_edit_and_a_suspension(broker: Broker) -> None:
    procx = broker.procx(replicas=3, timeout="10m", env=job_variables(VERSION="@old"))
    held = ["held1", "held2", "held3"]
    broker.push(*held)
    old = {broker.pod_of(job) for job in held}
    assert {pod["spec"]["terminationGracePeriodSeconds"] for pod in procx.pods().values()} == {630}

    procx.change(replicas=1, env=job_variables(VERSION="@new"))
    procx.wait_for("Running")
    eventually(lambda: not old & procx.pods().keys(), "the old pods to be told to stop")
    broker.push("next")
    broker.wait_for("finished", "next@new")
    procx.change(suspend=True)
    eventually(lambda: len(procx.children("pods")) == 3, "the idle pod to go")
    procx.wait_for("Draining", saying="3")

    broker.push("later")
    broker.release(*held)
    procx.wait_for("Suspended")
    assert broker.ledger("finished") == dict.fromkeys(["next@new", *(f"{job}@old" for job in held)], 1)
    assert broker.redis.lrange("jobs", 0, -1) == ["later"]
    procx.change(suspend=None)
    broker.wait_for("finished", "later@new")
    assert set(broker.ledger("started").values()) == {1}


def test_workers_and_the_watcher_move_to_a_rotated_password(broker: Broker) -> None:
    namespace, old, new = broker.namespace, broker.server.password, "n3w p@ss:/?#%$(x)'"
    # The jobs keep their ledger as another user, whose password stays.
    broker.redis.execute_command("ACL", "SETUSER", "worker", "on", f">{old}", "~*", "&*", "+@all")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "worker"}}
    namespace.apply(secret | {"stringData": {"password": old}})
    login = {"user": "worker", "password": {"secretKeyRef": {"name": "worker", "key": "password"}}}
    source = {"redisList": redis_list("jobs")["redisList"] | login}
    procx = broker.procx(source=source, lease="5s", watcher={"enabled": True})
    broker.push("held")
    procx.wait_for_status(running=1, waiting=0)

    namespace.apply(secret | {"stringData": {"password": new}})
    broker.redis.execute_command("ACL", "SETUSER", "worker", "resetpass", f">{new}")
    broker.redis.execute_command("CLIENT", "KILL", "USER", "worker")
    broker.push("after")
    broker.release("held")
    broker.wait_for("finished", "held", "after")

    def has_restarted(pod: dict[str, Any]) -> bool:
        [container] = pod["status"]["containerStatuses"]
        return bool(container["restartCount"] and container["ready"])

    # The status may still be from before the rotation, so the restarts are waited for first.
    eventually(lambda: all(map(has_restarted, procx.children("pods"))), "every pod to restart")
    procx.wait_for_status(running=0, waiting=0, dead=0)
    procx.wait_for("Running")

    said = namespace.kubectl("get", "procx,events", "--output=json")
    for pod in procx.children("pods"):
        said += "".join(namespace.kubectl("logs", pod["metadata"]["name"], *flag) for flag in ([], ["-p"]))
    assert old not in said and "p@ss" not in said


def test_the_application_beside_procx_outlives_the_drain(broker: Broker) -> None:
    cgi = "#!/bin/sh\nPROCX_PAYLOAD=$(head -c $CONTENT_LENGTH)" + JOB + r"printf 'Status: 200 OK\r\n\r\n'"
    serve = 'mkdir /tmp/cgi-bin; printf %s "$1" >/tmp/cgi-bin/job; chmod +x /tmp/cgi-bin/job; '
    # It dies the moment that it is told to, and the request with it.
    serve += "trap exit TERM; httpd -f -p 127.0.0.1:8000 -h /tmp & wait"
    command = ["sh", "-c", serve, "sh", cgi]
    procx = broker.procx(handler="http", httpUrl="http://127.0.0.1:8000/cgi-bin/job", command=command)
    broker.push("held")
    pod = broker.pod_of("held")
    procx.change(replicas=0)
    eventually(lambda: broker.status_of(pod)["stopping"], "the worker to be told to stop")
    broker.release("held")
    eventually(lambda: not procx.children("pods"), "the pod to end")
    assert broker.ledger("started") == broker.ledger("finished") == {"held": 1}
    assert not broker.redis.exists("jobs")
