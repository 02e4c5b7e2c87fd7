"""A stream handler that does what each payload says, and logs each job that it begins."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any


def say(**members: Any) -> None:
    print(json.dumps(members), flush=True)


signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
for line in sys.stdin:
    job = json.loads(line)
    say(began=job, pid=os.getpid())
    verb, _, argument = job.get("payload", "").partition(" ")
    answer: dict[str, Any] = {"ok": True}
    if verb == "crash":
        print("last words", file=sys.stderr, flush=True)
        sys.exit(int(argument))
    elif verb == "await":
        while not Path(argument).exists():
            time.sleep(0.02)
    elif verb == "answer":
        print("some detail", file=sys.stderr, flush=True)
        answer = json.loads(argument) if job["attempt"] == 1 else answer
    elif verb == "busy" and not Path("was-busy").exists():
        Path("was-busy").touch()
        answer = {"ok": False, "retry_after": 0.1}
    elif verb == "stray":
        print(line, "ok", json.dumps([job["id"], True]), sep="\n")
        say(ok=True)
        say(id="another", ok=True)
        say(id=job["id"], ok="true")
        answer = {"ok": False, "error": "the real answer"}
    elif verb == "flood":
        sys.stdout.write("x" * (40 << 20))
    elif verb == "later":
        continue
    say(id=job["id"], **answer)
