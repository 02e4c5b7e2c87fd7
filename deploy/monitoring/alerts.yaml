# Prometheus rules. For the Prometheus operator, this file is the `spec` of a PrometheusRule.
# The chart's PodMonitor supplies the labels `namespace` and `procx_dev_name`.
groups:
  - name: procx
    rules:
      - alert: ProcxBrokerDown
        expr: max by (namespace, procx_dev_name) (procx_broker_down) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Workers of {{ $labels.procx_dev_name }} cannot reach their broker. Their log has its error."
      - alert: ProcxEveryJobFails
        expr: max by (namespace, procx_dev_name) (procx_slowed) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Every recent job of {{ $labels.procx_dev_name }} failed, so its workers have slowed down."
      - alert: ProcxManyJobsFail
        expr: |
          sum by (namespace, procx_dev_name) (rate(procx_jobs_total{outcome=~"retried|dead"}[10m]))
            / sum by (namespace, procx_dev_name) (rate(procx_jobs_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the attempts of {{ $labels.procx_dev_name }} fail."
      - alert: ProcxNewDeadLetters
        # The watcher's count also sees those of a worker that ended before it was scraped.
        expr: |
          sum by (namespace, procx_dev_name) (increase(procx_jobs_total{outcome="dead"}[15m])) > 0
            or max by (namespace, procx_dev_name) (delta(procx_queue_jobs{state="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.procx_dev_name }} gave up on jobs. `procx dead list` shows them."
      - alert: ProcxClaimsLost
        expr: sum by (namespace, procx_dev_name) (increase(procx_jobs_total{outcome="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.procx_dev_name }} outlived a lease, so jobs may have run twice."
      - alert: ProcxBacklogIsOld
        expr: max by (namespace, procx_dev_name) (procx_queue_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.procx_dev_name }} has waited for over 15 minutes."
      - alert: ProcxNobodyWorks
        expr: |
          max by (namespace, procx_dev_name) (procx_queue_jobs{state="waiting"}) > 0
            unless sum by (namespace, procx_dev_name) (procx_slots) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Jobs of {{ $labels.procx_dev_name }} wait and no worker runs. `kubectl describe` says why."
      - alert: ProcxCountFails
        expr: min by (namespace, procx_dev_name) (procx_queue_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watcher of {{ $labels.procx_dev_name }} cannot count its queue, so scaling stands still."

  # Leave this group out where procx runs without Kubernetes.
  - name: procx-operator
    rules:
      - alert: ProcxOperatorHasNoLeader
        expr: absent(procx_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator replica leads. Workers go on, but changes to resources are not applied.
