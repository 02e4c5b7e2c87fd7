# Workers for a JetStream subject, scaled from zero.
# The Secret "nats" holds a URL such as nats://USER:PASSWORD@nats:4222.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: nats-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    nats:
      url: {secretKeyRef: {name: nats, key: url}}
      subject: jobs.resize
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
