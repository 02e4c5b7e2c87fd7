# CronFeed -> FanOut -> two ProcX -> stored results.
#
#   ticks (Redis) -+-> reports (Redis)  -> runs the command  -> a Redis key, kept for a day
#                  +-> audit (RabbitMQ) -> notes the message -> the Redis list "audited"
#
# It expects a Service "redis", a Secret "redis" with the key "password", and a Secret "rabbitmq"
# whose key "url" holds a URL such as amqp://USER:PASSWORD@rabbitmq:5672.
apiVersion: procx.dev/v1alpha1
kind: CronFeed
metadata:
  name: ticks
spec:
  crontab: |
    TEAM=billing
    * * * * * echo "report for $TEAM"
  target:
    redisList:
      host: redis
      key: ticks
      password: {secretKeyRef: {name: redis, key: password}}
---
apiVersion: procx.dev/v1alpha1
kind: FanOut
metadata:
  name: ticks
spec:
  source:
    redisList:
      host: redis
      key: ticks
      password: {secretKeyRef: {name: redis, key: password}}
  targets:
    - redisList:
        host: redis
        key: reports
        password: {secretKeyRef: {name: redis, key: password}}
    - rabbitmq:
        url: {secretKeyRef: {name: rabbitmq, key: url}}
        queue: audit
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: reports
spec:
  image: busybox:1.37
  handler: command
  source:
    redisList:
      host: redis
      key: reports
      password: {secretKeyRef: {name: redis, key: password}}
  results:
    store: {}
    jobName: report
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: audit
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "seen: $PROCX_PAYLOAD"']
  source:
    rabbitmq:
      url: {secretKeyRef: {name: rabbitmq, key: url}}
      queue: audit
  results:
    to:
      redisList:
        host: redis
        key: audited
        password: {secretKeyRef: {name: redis, key: password}}
