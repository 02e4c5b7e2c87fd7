"""`procx feed` on every sink."""

import json
import time

from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs


@needs(lambda kind: kind.promises().sink and kind.stores)
def test_a_tick_sent_twice_is_one_message_or_has_one_id(procx: Procx, queue: Queue) -> None:
    client, minute = Client(procx, queue), int(time.time()) // 60
    for _ in range(2):
        client.command("feed", "-kubernetes-job", f"a-{minute}", "-crontab-text", "* * * * * a\n* * * * * a")
    output = client.drain("sh", "-c", 'echo "$PROCX_JOB_ID $PROCX_PAYLOAD"').stdout.decode()
    jobs = [line.split(" ", 1) for line in output.splitlines()]
    messages = sorted((body["entry_id"], body["invoked_at"]) for body in (json.loads(b) for _, b in jobs))
    assert sorted(set(messages)) == [(1, minute * 60), (2, minute * 60)]
    if queue.promises().deduplicates:
        assert len(messages) == 2
    elif queue.attributes:
        assert len({job_id for job_id, _ in jobs}) == 2
