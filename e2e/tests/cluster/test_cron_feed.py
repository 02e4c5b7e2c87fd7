"""A CronFeed, as CronJobs and as a Deployment."""

import json
import time
from datetime import datetime
from typing import Any

import pytest

from harness.cluster.client import Namespace
from tests.cluster.broker import Broker, redis_list
from tests.cluster.examples import apply_example
from tests.cluster.installation import Operator
from tests.cluster.resources import PATIENCE, Resource, eventually

pytestmark = pytest.mark.xdist_group("cluster-feed")

# Only a leap day's tick could disturb a test.
RARELY = "7 7 29 2 *"


def cron_feed(namespace: Namespace, name: str, crontab: str, **fields: Any) -> Resource:
    """Feeds the list of the same name."""
    return Resource(namespace, "CronFeed", name, {"crontab": crontab, "target": redis_list(name)} | fields)


def messages(broker: Broker, feed: Resource) -> list[Any]:
    return [json.loads(body) for body in broker.redis.lrange(feed.name, 0, -1)]


def ticks(broker: Broker, feed: Resource, command: str = "a") -> list[int]:
    return [message["invoked_at"] for message in messages(broker, feed) if message["command"] == command]


def cron_jobs(feed: Resource) -> dict[str, Any]:
    return {job["spec"]["schedule"]: job for job in feed.children("cronjobs")}


def run_job(feed: Resource, name: str) -> None:
    [cron_job] = feed.children("cronjobs")
    feed.namespace.kubectl("create", "job", name, f"--from=cronjob/{cron_job['metadata']['name']}")
    feed.namespace.kubectl("wait", "--for=condition=Complete", f"job/{name}", f"--timeout={PATIENCE}s")


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def test_a_real_tick_arrives_once_whatever_sends_it(broker: Broker) -> None:
    """Kubernetes has no tick shorter than a minute, so these feeds share the wait for one."""
    namespace, crontab = broker.namespace, "* * * * * a"
    example, workers = apply_example(namespace, "cron")
    to_deployment = cron_feed(namespace, "to-deployment", crontab)
    to_cron_jobs = cron_feed(namespace, "to-cron-jobs", crontab, mode="Deployment")
    paused = cron_feed(namespace, "paused", crontab, suspend=True)
    for feed in (example, to_deployment, to_cron_jobs):
        feed.wait_for("Scheduled")
    paused.wait_for("Suspended")

    tick = (int(time.time()) // 60 + 1) * 60
    time.sleep(max(0, tick - 0.5 - time.time()))
    to_deployment.change(mode="Deployment")
    to_cron_jobs.change(mode=None)

    def has_sent(feed: Resource) -> bool:
        return tick in ticks(broker, feed)

    for feed, old in [(to_deployment, "cronjobs"), (to_cron_jobs, "deployments")]:
        eventually(lambda: has_sent(feed) and not feed.children(old), f"{feed.name} to switch")  # noqa: B023
        feed.wait_for("Scheduled")
        assert ticks(broker, feed).count(tick) == 1

    resumed = int(time.time())
    paused.change(suspend=None)
    eventually(lambda: any(job["status"].get("succeeded") for job in paused.children("jobs")), "a Job")
    assert min(ticks(broker, paused), default=resumed) >= resumed

    workers.wait_for("Running")
    eventually(lambda: "hello world\n" in namespace.kubectl("logs", "deployment/cron"), "the command")
    status = eventually(lambda: (status := example.status).get("lastRun") and status, "the last run")
    assert (status["mode"], status["entries"]) == ("CronJobs", 2)
    assert seconds(status["lastRun"]) % 60 == 0 and seconds(status["nextRun"]) >= tick


def test_a_job_sends_its_scheduled_time_once_or_by_hand_now(broker: Broker) -> None:
    broker.namespace.kubectl(
        "label", "namespace", broker.namespace.name, "pod-security.kubernetes.io/enforce=restricted"
    )
    template = '{"command": "{{ .Command | json_escape }}", "invoked_at": {{ .InvokedAt }}, "to": "%s"}'
    feed = cron_feed(
        broker.namespace,
        "feed",
        f"{RARELY} a\n{RARELY} echo $$ $(HOME)",
        template=template % "{{ must_env `TO` }}",
        env=[{"name": "TO", "value": "all"}],
    )
    feed.wait_for("Scheduled")
    # A CronJob ends the name of each Job with its tick, in minutes.
    late = int(time.time()) // 60 - 30
    for name in ("first", "double"):
        run_job(feed, f"{name}-{late}")
    commands = ["a", "echo $$ $(HOME)"]
    assert messages(broker, feed) == [{"command": c, "invoked_at": late * 60, "to": "all"} for c in commands]

    before = int(time.time())
    run_job(feed, "by-hand")
    [_, now] = ticks(broker, feed)
    assert before <= now <= time.time()


def test_an_edit_touches_only_its_cron_job_and_a_bad_one_none(
    operator: Operator, namespace: Namespace
) -> None:
    def versions() -> dict[str, tuple[str, int]]:
        jobs = cron_jobs(feed).items()
        return {when: (job["metadata"]["uid"], job["metadata"]["generation"]) for when, job in jobs}

    def edit(*lines: str) -> dict[str, tuple[str, int]]:
        feed.change(crontab="\n".join(lines))
        feed.wait_for_status(entries=len(lines), mode="CronJobs", badLine=None)
        return versions()

    a, b, c = (f"{minute} 7 29 2 *" for minute in (1, 2, 3))
    feed = cron_feed(namespace, "feed", "# none yet", timeZone="Asia/Tokyo")
    first = edit(f"{a} one", f"{b} two", "02 07 29 feb ? three")
    assert first.keys() == {a, b} and cron_jobs(feed)[a]["spec"]["timeZone"] == "Asia/Tokyo"
    second = edit(f"{c} inserted", f"{a} one", f"{b} two", f"{b} edited")
    assert second == {a: first[a], b: (first[b][0], first[b][1] + 1), c: second[c]}

    feed.change(crontab=f"{a} one\n\n61 * * * * bad")
    assert feed.wait_for("BadCrontab", saying='line 3: minute "61"')["status"] == "False"
    feed.wait_for_status(badLine=3, mode="CronJobs")
    assert versions() == second

    assert edit(f"{a} one") == {a: first[a]}
    namespace.kubectl("delete", "cronfeed", "feed")
    eventually(lambda: not cron_jobs(feed), "the CronJobs to go")


def test_the_status_says_why_a_feed_is_a_deployment(operator: Operator, namespace: Namespace) -> None:
    cases: dict[str, dict[str, Any]] = {
        "the crontab is remote": {"crontab": None, "url": "http://127.0.0.1:1/crontab"},
        "line 1 has a time that a clock change in Europe/Berlin skips or repeats": {
            "crontab": "30 2 * * * a"
        },
        "it has 51 schedules, over 50": {"crontab": "".join(f"{n} 9 * * * a\n" for n in range(51))},
    }
    feed = cron_feed(namespace, "feed", "@daily a", timeZone="Europe/Berlin", suspend=True)
    for reason, fields in cases.items():
        feed.change(**{"url": None} | fields)
        feed.wait_for_status(mode="Deployment", modeReason=reason)
    assert (len(feed.children("deployments")), feed.children("cronjobs")) == (1, [])


def test_a_deployment_skips_no_tick_for_an_edit_or_a_lost_pod(broker: Broker) -> None:
    def expect_ticks(command: str) -> list[int]:
        now = time.time()

        def unbroken() -> list[int]:
            sent = sorted(ticks(broker, feed, command))
            assert sent[-1] > now and sent == list(range(sent[0], sent[-1] + 1)), sent
            return sent

        return eventually(unbroken, "one tick for each second")

    feed = cron_feed(broker.namespace, "feed", "@every 1s a")
    feed.wait_for("Scheduled")
    feed.wait_for_status(mode="Deployment", modeReason="line 1 uses @every", entries=1, skippedTicks=0)
    expect_ticks("a")
    edited = int(time.time())
    feed.change(crontab="@every 1s new\n@every 1s a")
    feed.wait_for("Scheduled")
    assert expect_ticks("new")[0] >= edited

    feed.change(crontab="@every 1s new\n@evry 1s a")
    feed.wait_for("BadCrontab", saying="did you mean @every")
    [pod] = feed.pods("feeder")
    broker.namespace.kubectl("delete", "pod", pod)
    expect_ticks("a")
