# Runs a shell command for each entry of the Redis list "jobs". It expects a Service "redis" and a
# Secret "redis" with the key "password".
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    redisList:
      host: redis
      key: jobs
      password: {secretKeyRef: {name: redis, key: password}}
  concurrency: 4
  timeout: 10m
  # Without KEDA it runs one replica.
  scaling: {minReplicas: 0, maxReplicas: 10}
