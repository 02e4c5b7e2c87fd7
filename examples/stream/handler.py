#!/usr/bin/env python3
import json
import sys

for line in sys.stdin:
    job = json.loads(line)
    try:
        answer = {"ok": True, "result": job["payload"].upper()}
    except Exception as error:
        answer = {"ok": False, "error": repr(error)}
    print(json.dumps({"id": job["id"], **answer}), flush=True)
