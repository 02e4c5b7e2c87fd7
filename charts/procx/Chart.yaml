apiVersion: v2
name: procx
description: Runs any program as a queue worker that loses no job, with schedules, fan-out and autoscaling
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars and the CEL in the definitions.
kubeVersion: ">=1.29.0-0"
keywords: [queue, worker, keda, cron]
