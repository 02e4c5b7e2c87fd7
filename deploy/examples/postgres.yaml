# Workers for a managed queue in PostgreSQL, scaled from zero.
# The Secret "postgres" holds a URL such as postgres://USER:PASSWORD@postgres/app.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: postgres-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    postgres:
      url: {secretKeyRef: {name: postgres, key: url}}
      queue: emails
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
