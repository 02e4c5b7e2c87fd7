"""`procx feed` on every sink."""

import json
import time
from collections import defaultdict

from harness.worker import Procx
from tests.conformance.client import Client
from tests.conformance.queue import Queue, needs


@needs(lambda kind: kind.promises().sink and kind.stores)
def test_two_feeders_give_one_message_a_tick_or_copies_with_one_id(procx: Procx, queue: Queue) -> None:
    # Three ticks of each entry are already due, and the next is far off.
    period = 3600
    first = (int(time.time()) // period - 2) * period
    flags = ["-crontab-text", "@every 1h a\n@every 1h a", "-stats-port", 0, "-catch-up", "4h"]
    flags += ["-not-before", time.strftime("%FT%TZ", time.gmtime(first))]
    feeders = [procx.start("feed", *queue.flags(), *flags, env=queue.env()) for _ in range(2)]
    for feeder in feeders:
        feeder.wait_for_log(time.strftime("tick=%FT%TZ", time.gmtime(first + 2 * period)))
        assert feeder.stop() == 0

    output = Client(procx, queue).drain("sh", "-c", 'echo "$PROCX_JOB_ID $PROCX_PAYLOAD"').stdout.decode()
    ids = defaultdict(list)
    for job_id, body in (line.split(" ", 1) for line in output.splitlines()):
        message = json.loads(body)
        ids[message["entry_id"], message["invoked_at"]].append(job_id)
    for copies in (ids[entry, first + tick * period] for entry in (1, 2) for tick in range(3)):
        assert len(copies) == (1 if queue.promises().deduplicates else 2)
        assert len(set(copies)) == 1 or not queue.attributes
