#!/usr/bin/env bash
# job.sh WORKER [JOB]: one attempt at a job named KIND_NUMBER_SECONDS, recorded in ./ledger.
job=${2:-$PROCX_PAYLOAD}
record() { echo "$EPOCHREALTIME $worker $run $job $1" >>ledger; }
worker=$1 run=$$.$RANDOM

record began
[ "${job##*_}" = 0 ] || sleep "${job##*_}"
case ${job%%_*}:$PROCX_ATTEMPT in
  flaky:1) record failed && exit 1 ;;
  poison:*) record failed && exit 3 ;;
esac
record ok
