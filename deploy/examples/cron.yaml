# A cron server: the CronFeed sends each tick to the Redis list "cron", and the ProcX runs its
# command. It expects a Service "redis" and a Secret "redis" with the key "password".
apiVersion: procx.dev/v1alpha1
kind: CronFeed
metadata:
  name: cron
spec:
  timeZone: Europe/Berlin
  crontab: |
    WHO=world
    * * * * *    echo "hello $WHO"
    0 9 * * 1-5  echo "good morning"
  target:
    redisList:
      host: redis
      key: cron
      password: {secretKeyRef: {name: redis, key: password}}
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: cron
spec:
  image: busybox:1.37
  handler: command
  source:
    redisList:
      host: redis
      key: cron
      password: {secretKeyRef: {name: redis, key: password}}
  concurrency: 4
